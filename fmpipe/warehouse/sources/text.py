"""A text file's characters, whatever its compression, encoding and line ends."""

import gzip
import io
import zlib
from collections.abc import Iterator

from fmpipe.runtime.errors import UserError
from fmpipe.storage.locations import Location

_CHARACTERS_AT_ONCE = 1 << 20
_ENCODING_ADVICE = "Name its encoding in events.encoding, such as 'cp1252' or 'utf-16'."


def blocks_of(file: Location, encoding: str | None) -> Iterator[str]:
    """Blocks of whole lines, without a byte-order mark. There is at least one."""
    blocks = _decoded(file, encoding or "UTF-8")
    first = next(blocks, "").removeprefix("\ufeff")
    if "\0" in first[:20]:
        raise UserError(f"{file} is not {encoding or 'UTF-8'} text: it begins {first[:20]!r}. {_ENCODING_ADVICE}")
    if not first.strip():
        raise UserError(f"{file} is empty, as a failed export leaves a file. Export it again, or remove it.")
    yield first
    yield from blocks


def _decoded(file: Location, encoding: str) -> Iterator[str]:
    zipped = file.name.lower().endswith(".gz")
    try:
        with file.open("rb") as stored:
            text = io.TextIOWrapper(gzip.GzipFile(fileobj=stored) if zipped else stored, encoding)
            while block := text.read(_CHARACTERS_AT_ONCE):
                yield block + text.readline()
    except UnicodeError as error:
        near = error.object[max(error.start - 15, 0) : error.end + 15] if isinstance(error, UnicodeDecodeError) else b""
        example = f": it holds {repr(near)[1:]}" if near else ""
        raise UserError(f"{file} is not {encoding}{example}. {_ENCODING_ADVICE}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{file} is cut off or damaged ({error}). Export it again, or remove it.") from None
