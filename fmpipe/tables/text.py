"""A text file's characters, whatever its compression, encoding and line ends."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fmpipe.job import Events
from fmpipe.runtime.errors import IncompleteFile, UserError
from fmpipe.storage import files
from fmpipe.storage.locations import Location

_CHARACTERS_AT_ONCE = 1 << 20


@dataclass
class TextFile:
    file: Location
    events: Events
    line_ends: set[str] = field(default_factory=set)
    """The kinds of line end in the blocks that have been read so far."""

    @property
    def zipped(self) -> bool:
        return self.file.name.lower().endswith(".gz")

    def blocks(self) -> Iterator[str]:
        """Yield one or more blocks of whole lines that end in LF, without a byte-order mark."""
        file, encoding = self.file, self.events.encoding or "UTF-8"
        blocks = self._decoded(encoding)
        first = next(blocks, "").removeprefix("\ufeff")
        if "\0" in first[:20]:
            raise UserError(f"{file} is not {encoding} text: it begins {first[:20]!r}. {_encoding_advice(self.events)}")
        if not first.strip():
            raise IncompleteFile(
                f"{file} is empty, as a failed export leaves a file. Export it again, or remove it.", file
            )
        yield first
        yield from blocks

    def _decoded(self, encoding: str) -> Iterator[str]:
        with _explain_errors(self.file, encoding, self.events), files.open_binary(self.file) as stored:
            text = io.TextIOWrapper(gzip.GzipFile(fileobj=stored) if self.zipped else stored, encoding)
            while block := text.read(_CHARACTERS_AT_ONCE) + text.readline():
                self.line_ends = {text.newlines} if isinstance(text.newlines, str) else set(text.newlines or ())
                yield block


@contextmanager
def _explain_errors(file: Location, encoding: str, events: Events) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        near = error.object[max(error.start - 15, 0) : error.end + 15] if isinstance(error, UnicodeDecodeError) else b""
        example = f": it holds {repr(near)[1:]}" if near else ""
        raise UserError(f"{file} is not {encoding}{example}. {_encoding_advice(events)}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise IncompleteFile(f"{file} is cut off or damaged ({error}). Export it again, or remove it.", file) from None


def _encoding_advice(events: Events) -> str:
    return f"Name its encoding in {events.key('encoding')}, such as 'cp1252' or 'utf-16'."
