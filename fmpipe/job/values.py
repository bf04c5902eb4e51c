"""The base of every section, and the kinds of value that several of them take."""

import re
import unicodedata
import zoneinfo
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from fmpipe.storage.locations import is_url

DAY = 86_400
_UNITS = {"minute": 60, "hour": 3_600, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "year": 365 * DAY}
_SHORT = {"min": "minute", "h": "hour", "d": "day", "w": "week"}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, hide_input_in_errors=True
    )


def fold(name: str) -> str:
    """Normalise a column's name for comparison, ignoring case, outer spaces and the Unicode form."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def seconds(duration: str) -> int:
    """Return a duration in seconds, with 30 days to a month and 365 to a year. SQL uses the real calendar."""
    count, unit = duration.split()
    return int(count) * _UNITS[unit.removesuffix("s")]


def spelled(length: int) -> str:
    """Return a number of seconds as a duration, in the largest of days, hours and minutes that divides it."""
    unit = next((unit for unit in ("day", "hour") if not length % _UNITS[unit]), "minute")
    return f"{length // _UNITS[unit]} {unit}{'s' * (length != _UNITS[unit])}"


def _duration(value: Any) -> str:
    found = re.fullmatch(r"\s*(\d{1,5})\s*([a-z]+?)s?\s*", str(value).lower())
    if not found or (unit := _SHORT.get(found[2], found[2])) not in _UNITS:
        raise ValueError(f"write {value!r} as a whole number of {'s, '.join(_UNITS)}s, such as '30 days'")
    return f"{int(found[1])} {unit}s"


def _lasting(duration: str) -> str:
    if not 0 < seconds(duration) <= 100 * _UNITS["year"]:
        raise ValueError("it must be longer than zero, and at most 100 years")
    return duration


def _iso_date(value: Any) -> Any:
    """Require an ISO date, since pydantic would read 20131001 as seconds since 1970."""
    if not re.match(r"\d{4}-\d\d-\d\d", str(value)):
        raise ValueError(f"write {value} as a date, such as 2013-10-01")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _local(path: Path) -> Path:
    if is_url(str(path)):
        raise ValueError("it must be a local file. Keep it beside the job file")
    return path.expanduser().absolute()


def _known_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"'{name}' is not a time zone; use an IANA name such as 'America/New_York'") from None
    return name


Zone = Annotated[str, AfterValidator(_known_zone)]
Kind = Literal["binary", "multiclass", "regression", "ranking", "survival", "several"]
Columns = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]
LocalPath = Annotated[Path, AfterValidator(_local)]
Instant = Annotated[datetime, BeforeValidator(_iso_date, json_schema_input_type=str)]
Day = Annotated[date, BeforeValidator(_iso_date, json_schema_input_type=str)]
Delay = Annotated[str, BeforeValidator(_duration)]
Duration = Annotated[Delay, AfterValidator(_lasting)]
