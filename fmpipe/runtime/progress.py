"""Long stages report how far they are; whoever shows progress listens."""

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
    """Report work that has no steps to count."""
    report(name, 0, 1)
    yield
    report(name, 1, 1)


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Tell apart the stages of several trainings."""
    outer = _listener.get() or (lambda *_: None)
    with listening(lambda stage, done, total, note: outer(f"{stage} {subject}", done, total, note)):
        yield


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
