"""Creating the SQL macros that read cells."""

import itertools
from datetime import date, datetime
from zoneinfo import ZoneInfo

from fmpipe.job import Events
from fmpipe.warehouse.database import Connection, run

_COMMON_ZONES = (
    "America/New_York",
    "America/Denver",
    "America/Los_Angeles",
    "Europe/Berlin",
    "Europe/Athens",
    "Asia/Tokyo",
)
"""Zones whose abbreviations rarely mean anything else. Those such as BST, CST and IST do."""


def create_macros(db: Connection, events: Events) -> None:
    """Create the macros, and set the variables that they read, which last only as long as the connection."""
    run(db, "macros")
    run(db, "events/cell_formats")
    _set_zone_offsets(db, events.timezone)


def _set_zone_offsets(db: Connection, timezone: str) -> None:
    """Tell the macros which zone abbreviations they can read. Those of the job's own zone win."""
    offsets = dict.fromkeys(["Z", "UTC", "GMT"], "+0000")
    for zone, year, month in itertools.product([*_COMMON_ZONES, timezone], (2010, date.today().year), (1, 7)):
        noon = datetime(year, month, 1, 12, tzinfo=ZoneInfo(zone))
        offsets[f"{noon:%Z}"] = f"{noon:%z}"
    db.execute("SET VARIABLE zone_offsets = map(?, ?)", [list(offsets), list(offsets.values())])
