"""The packages that a stored model needs, in the versions that trained it."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata

from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import Input
from fmpipe.storage.database_urls import DatabaseUrl
from fmpipe.storage.locations import Url
from fmpipe.warehouse.queries.kinds import kind_of
from fmpipe.warehouse.sources.formats import format_of
from fmpipe.warehouse.sources.tables.iceberg import catalog_extra

_NEEDED_TO_SCORE = (
    "duckdb",
    "filelock",
    "fsspec",
    "joblib",
    "lightgbm",
    "mlflow",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "torch",
)


def requirements(spec: DataSpec) -> list[str]:
    """Return pip's requirements: those of every model, and those of each table that the spec names."""
    logs = [spec, *(table.spec for table in kind_of(spec).other_tables)]
    tables = [*(named for log in logs for named in log.events.inputs.values()), *filter(None, [spec.candidates])]
    names = {name for named in tables for name in _packages_for(named)}
    return [_pinned(name) for name in (*_NEEDED_TO_SCORE, *sorted(names))]


def _packages_for(named: Input) -> Iterator[str]:
    if isinstance(named.path, DatabaseUrl):
        yield "adbc-driver-manager"
        driver = "postgresql" if named.path.scheme == "postgres" else named.path.scheme
        yield from metadata.packages_distributions().get(f"adbc_driver_{driver}", [])  # a manifest has no package
    elif isinstance(named.path, Url):
        yield "s3fs"
    match format_of(named):
        case "delta":
            yield "deltalake"
        case "iceberg":
            yield f"pyiceberg[{extra}]" if (extra := catalog_extra(named)) else "pyiceberg"


def _pinned(name: str) -> str:
    """A model may be registered where the library of one of its sources is not installed."""
    name = name.replace("_", "-")
    with suppress(metadata.PackageNotFoundError):
        return f"{name}=={metadata.version(name.partition('[')[0]).partition('+')[0]}"
    return name
