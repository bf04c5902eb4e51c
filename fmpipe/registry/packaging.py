"""A bundle as an MLflow pyfunc model."""

import functools
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from fmpipe.events.schema import Schema as TableSchema
from fmpipe.inference.bundle import Manifest, read_manifest
from fmpipe.job.data_spec import DataSpec
from fmpipe.job.inputs import Input
from fmpipe.job.targets import column_of
from fmpipe.storage.locations import DatabaseUrl, Url
from fmpipe.tables.iceberg import catalog_extra
from fmpipe.tables.snapshot import format_of
from fmpipe.tasks import task_of

_TYPES = {"rank": "long", "score": "double", "prediction": "string", "model_version": "long"}


def save_pyfunc(bundle: Path, scratch: Path) -> Path:
    """Save a bundle as a pyfunc model. It includes fmpipe's source, which no package index has."""
    here = Path(__file__).parent
    source, model = scratch / "source.zip", scratch / "model"
    source.write_bytes(_zipped_source())
    texts = (ParamSpec(name, "string", "") for name in ("candidates", "related"))
    params = ParamSchema([ParamSpec("date", "datetime", None), *texts])
    manifest = read_manifest(bundle)
    signature = ModelSignature(_inputs(manifest), _outputs(manifest), params)
    # This is MLflow's one way to declare inputs and leave their checks to the model. Its own would refuse polars and
    # frames by name, and drop the columns that only an aggregate or a rule mentions.
    signature._is_signature_from_type_hint = True
    # MLflow urges an input example, which would make it refuse frames that fmpipe reads.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mlflow.pyfunc.save_model(
            str(model),
            python_model=str(here / "pyfunc_model.py"),
            artifacts={"bundle": str(bundle), "source": str(source)},
            pip_requirements=requirements(manifest.spec),
            signature=signature,
            metadata={"reads_any_frame": True},
        )
    return model


@functools.cache
def _zipped_source() -> bytes:
    """Return fmpipe as one archive that Python can import from, since MLflow copies and uploads file by file."""
    folders = {"fmpipe": Path(__file__).parents[1], "fmpipe/sql": Path(str(resources.files("fmpipe.sql")))}
    members = {
        f"{package}/{each.relative_to(folder).as_posix()}": each
        for package, folder in folders.items()
        for each in folder.rglob("*")
        if each.is_file() and "__pycache__" not in each.parts
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, each in sorted(members.items()):
            archive.write(each, name)
    return content.getvalue()


def _inputs(manifest: Manifest) -> Schema:
    """Return the columns of the events that the job's keys name. Each may come in several types, or as text."""
    spec = manifest.spec.for_scoring()
    return Schema([ColSpec(AnyType(), name) for name in dict.fromkeys(spec.columns)])


def _outputs(manifest: Manifest) -> Schema:
    """Return the columns of the scores. Keys keep the types in which they come, so they may have any."""
    task, objective = task_of(manifest.spec.for_scoring()), manifest.objective
    output = manifest.spec.output
    names = [
        *task.leading_columns,
        *objective.score_names(manifest.encoding.classes),
        *manifest.spec.quantile_columns,
        *(column_of(head, name) for name in ("reasons", "percentile") for head in task.heads if getattr(output, name)),
        *(["holdout"] if output.holdout else []),
        "model_version",
    ]
    # Candidates are ranked only for a date.
    optional = set(task.leading_columns) if task.sampler.item_columns else set()
    return Schema([ColSpec(_TYPES.get(name) or AnyType(), name, name not in optional) for name in names])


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
    "scikit-learn",
    "scipy",
    "torch",
)


def requirements(spec: DataSpec) -> list[str]:
    """Return pip's requirements: those of every model, and those of each table that the spec names."""
    logs: list[DataSpec | TableSchema] = [spec, *task_of(spec.for_scoring()).other_tables]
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
