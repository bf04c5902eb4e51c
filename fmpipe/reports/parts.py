"""Sentences and grids, of which every view and report is made, and their forms as plain text and Markdown."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


class ReportPath(str):
    """The line that names a report's file. Where there is a browser, a link takes its place."""


Part = str | Grid


def grid(header: Iterable[str], rows: Iterable[Iterable[object]]) -> Grid:
    return Grid(
        list(header), [[f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    )


def plain_text(part: Part) -> str:
    """Return a part for a log, which has no tables."""
    if isinstance(part, str):
        return part
    cells = (
        [" ".join(filter(None, pair)) for pair in zip(part.header[1:], row[1:], strict=True) if pair[1]]
        for row in part.rows
    )
    return "\n".join(f"{row[0]}: {', '.join(own)}" for row, own in zip(part.rows, cells, strict=True))


def markdown(parts: Iterable[Part]) -> str:
    """Return the parts as Markdown, in which users' names stay text."""

    def text(words: str) -> str:
        return re.sub(r"([\\`*\[\]<>|#&])", r"\\\1", words)

    def block(part: Part) -> str:
        if isinstance(part, str):
            return text(part)
        lines = [part.header, ["---"] * len(part.header), *part.rows]
        return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)

    return "\n\n".join(map(block, parts))
