"""Progress reports from long stages to a listener, such as the terminal's bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int, str], None]

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


def report(stage: str, done: int, total: int, note: str = "") -> None:
    if listener := _listener.get():
        listener(stage, done, total, note)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Report the start and the end of work that has no steps to count."""
    report(name, 0, 1)
    yield
    report(name, 1, 1)


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Add `subject` to the name of each stage inside the block, to tell several trainings apart."""
    outer = _listener.get() or (lambda *_: None)
    with listening(lambda stage, done, total, note: outer(f"{stage} {subject}", done, total, note)):
        yield


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
