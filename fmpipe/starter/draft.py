"""A proposed job file: its keys, their comments, and their text as TOML."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import tomlkit
from tomlkit.items import Array, Item, Table

from fmpipe.job.reading import assign

_ORDER = ("events", "features", "related", "target", "split", "model", "schedule")
_WIDTH = 110


@dataclass
class Draft:
    tables: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    """By section, or by section and key."""

    def get(self, key: str) -> Any:
        """Return the value of `section.key`, or None if it is not set."""
        found: Any = self.tables
        for name in key.split("."):
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def names(self, key: str) -> list[str]:
        value = self.get(key) or []
        return [str(name) for name in (value if isinstance(value, list) else [value])]

    def propose(self, key: str, value: Any, comment: str) -> None:
        """Set a key's comment, and its value unless the user has set one."""
        self.comments[key] = comment
        if (value or value is False) and self.get(key) is None:
            assign(self.tables, key, value)

    def note(self, key: str, sentence: str) -> None:
        """Add a paragraph to a comment."""
        self.comments[key] = "\n".join(filter(None, [self.comments.get(key), sentence]))

    def add_outcomes(self, names: list[str]) -> None:
        """Add to the outcomes that the user has set, and never replace them, since a missing outcome is a leak."""
        key = "features.outcomes"
        self.comments[key] = (
            "Known only after the event, so its own prediction never sees them. Add any that are missing."
        )
        assign(self.tables, key, list(dict.fromkeys([*self.names(key), *names])))

    def text(self, preamble: str) -> str:
        sections = {
            name: self.tables[name] for name in (*_ORDER, *self.tables) if isinstance(self.tables.get(name), dict)
        }
        document = tomlkit.document()
        _add_comment(document, preamble)
        document.update({key: value for key, value in self.tables.items() if key not in sections})
        for section, keys in sections.items():
            if section == "related":
                document[section] = tomlkit.table(is_super_table=True)
                for name, own in keys.items():
                    document[section][name] = self._table(f"related.{name}", own) if isinstance(own, dict) else own
            else:
                document[section] = self._table(section, keys)
        return document.as_string()

    def _table(self, section: str, keys: dict[str, Any]) -> Table:
        table = tomlkit.table(is_super_table=False)
        _add_comment(table, self.comments.get(section, ""))
        commented = [key.removeprefix(f"{section}.") for key in self.comments if key.startswith(f"{section}.")]
        for key in dict.fromkeys([*commented, *keys]):
            if keys.get(key) not in (None, "", []):
                _add_comment(table, self.comments.get(f"{section}.{key}", ""))
                table[key] = _item(key, keys[key])
        return table


def quoted(text: str) -> str:
    return tomlkit.string(text).as_string()


def _add_comment(container: tomlkit.TOMLDocument | Table, text: str) -> None:
    for paragraph in text.split("\n"):
        for line in textwrap.wrap(paragraph, _WIDTH):
            container.add(tomlkit.comment(line))


def _item(key: str, value: Any) -> Item:
    """Return a value that stays under its key's comment: a table is inline, and a long list has an item per line."""
    if isinstance(value, dict):
        (inline := tomlkit.inline_table()).update(value)
        return inline
    item = tomlkit.item(value)
    return item.multiline(len(key + item.as_string()) > _WIDTH) if isinstance(item, Array) else item
