"""Taking out of stored reasons whatever may identify a forgotten entity."""

import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa


def unquoted(field: str) -> str:
    """Return the text of a reason that may not give its value."""
    return f"the value of {field}"


def redacted(scores: pa.Table, key: list[str], identifying: Collection[str]) -> pa.Table:
    """Return the scores with reasons that quote neither the key, nor another row's value of an `identifying` field.

    If they already are so, that is `scores` itself.
    """
    if "reasons" not in scores.column_names or "text" not in scores.schema.field("reasons").type.value_type.names:
        return scores
    reasons = scores["reasons"].combine_chunks()
    members = dict(zip(reasons.type.value_type.names, reasons.values.flatten(), strict=True))
    before = list(zip(*(members[name].to_pylist() for name in ("field", "value", "text")), strict=True))
    quote = re.compile(rf"(?: is | = |, ){re.escape(key[0])}(?:$|[;,]| in the last| among)") if not key[1:] else None
    changed = {each: _redacted(each, quote, key[0].isdecimal(), identifying) for each in set(before)}
    if all(each[1:] == after for each, after in changed.items()):
        return scores
    for n, name in enumerate(("value", "text")):
        members[name] = pa.array([changed[each][n] for each in before], members[name].type)
    cells = pa.StructArray.from_arrays(list(members.values()), fields=list(reasons.type.value_type))
    return scores.set_column(
        scores.column_names.index("reasons"), "reasons", pa.ListArray.from_arrays(reasons.offsets, cells, reasons.type)
    )


def _redacted(
    reason: tuple[Any, ...],
    quote: re.Pattern[str] | None,
    is_number: bool,
    identifying: Collection[str],
) -> tuple[str | None, str]:
    field, value, text = reason
    states_value = text.startswith(f"{field} is ")
    if field in identifying and states_value:
        text = text.partition("; typical is ")[0]
    # Most numbers in a reason are amounts, which equal a key only by chance.
    may_quote_key = not is_number or (field in identifying and states_value)
    if (field in identifying and f"share of {field} = " in text) or (quote and may_quote_key and quote.search(text)):
        return None, unquoted(field)
    return value, text
