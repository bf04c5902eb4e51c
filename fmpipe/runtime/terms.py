"""How advice names a command or an option: as the terminal has it, or as whoever else started the run does.

A message gives the command as data, and the edge that started the run chooses the words.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar


class Terms:
    """Those of the command line."""

    def command(self, name: str, options: Mapping[str, object]) -> str:
        return f"`{' '.join(['fmpipe', name, 'JOB', *map(self.option, options, options.values())])}`"

    def option(self, name: str, value: object = True) -> str:
        flag = "--force --reason TEXT" if name == "force" else f"--{name.replace('_', '-')}"
        return flag if value is True else f"{flag} {value}"


_TERMS = ContextVar[Terms | None]("terms", default=None)


def command(name: str, **options: object) -> str:
    return (_TERMS.get() or Terms()).command(name, options)


def option(name: str, value: object = True) -> str:
    return (_TERMS.get() or Terms()).option(name, value)


@contextmanager
def speaking(terms: Terms) -> Iterator[None]:
    token = _TERMS.set(terms)
    try:
        yield
    finally:
        _TERMS.reset(token)
