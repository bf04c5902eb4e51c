"""The columns that loaders add to a table, and by which they say when a row holds."""

import re
from collections.abc import Collection

from fmpipe.job.related import Related
from fmpipe.job.values import fold

ENDS = {"dbt_valid_from": "dbt_valid_to", "_fivetran_start": "_fivetran_end", "__start_at": "__end_at"}
"""By the column with a row's start, that with its end: of dbt, Fivetran and Databricks."""
CHANGE_TIMES = ("__source_ts_ms", "__ts_ms", "_ab_cdc_updated_at")
"""When a row was written, in the change logs of Debezium and Airbyte."""
_DELETIONS = ("dbt_is_deleted", "__deleted", "__op", "_ab_cdc_deleted_at")
_LOADERS = (
    r"_(airbyte|ab|fivetran|sdc|dlt|hevo|rivery|estuary|peerdb|meltano|etl|elt|file|batch|change|commit)(_|$)|"
    r"__[a-z]|dbt_|etl_|metadata\$|_*(load|loaded|synced|extracted|ingested|ingestion)_(at|on|date|time|timestamp|ts|id)$"
)
_ENVELOPE = {"op", "before", "after"}


def implied_keys(table: Related, columns: Collection[str]) -> dict[str, str]:
    """Return the `until` and `deleted` that a table's folded `columns` show, where its section has none."""
    deletions = [name for name in _DELETIONS if name in columns] + ["op"] * (set(columns) >= _ENVELOPE)
    end = ENDS.get(fold(table.since or ""))
    found = {"until": end if end in columns else None, "deleted": next(iter(deletions), None)}
    return {key: name for key, name in found.items() if name and not getattr(table, key)}


def is_loaders(name: str) -> bool:
    """Whether a tool that copies tables has added this column. It says how the row was loaded, not what happened."""
    return bool(re.match(_LOADERS, name.strip(), re.IGNORECASE))


def is_last_change(name: str) -> bool:
    """Whether a time column is named as one that is overwritten whenever its row changes."""
    return bool(re.search(r"updat|modif|modstamp|chang|last|latest|sync", fold(name)))
