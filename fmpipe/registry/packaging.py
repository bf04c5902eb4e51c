"""A bundle as an MLflow pyfunc model."""

import shutil
import warnings
from importlib import metadata, resources
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

_NEEDED_TO_SCORE = (
    "cronsim",
    "duckdb",
    "filelock",
    "fsspec",
    "mlflow",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "torch",
)


def save_pyfunc(bundle: Path, scratch: Path) -> Path:
    """Save a bundle as a pyfunc model. It includes fmpipe's source, which no package index has."""
    here = Path(__file__).parent
    source, model = scratch / "source", scratch / "model"
    compiled = shutil.ignore_patterns("__pycache__")
    shutil.copytree(here.parent, source / "fmpipe", ignore=compiled)
    shutil.copytree(str(resources.files("fmpipe.sql")), source / "fmpipe" / "sql", ignore=compiled, dirs_exist_ok=True)
    params = ParamSchema([ParamSpec("date", "datetime", None), ParamSpec("candidates", "string", "")])
    # MLflow urges an input example, which would make it refuse frames that fmpipe reads.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mlflow.pyfunc.save_model(
            str(model),
            python_model=str(here / "pyfunc_model.py"),
            artifacts={"bundle": str(bundle), "source": str(source)},
            pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in _NEEDED_TO_SCORE],
            signature=ModelSignature(params=params),
        )
    return model
