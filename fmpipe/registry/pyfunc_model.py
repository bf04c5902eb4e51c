"""What `mlflow.pyfunc.load_model` runs.

Every registered version holds a copy of this file, so `FrameScorer` must keep its place and its signature.
"""

import importlib.util
import sys
from types import SimpleNamespace
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext


class Model(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        # The model's own copy of the source must never hide an installed fmpipe from the rest of the process.
        if importlib.util.find_spec("fmpipe") is None:
            sys.path.append(context.artifacts["source"])
        from fmpipe.registry.frames import FrameScorer

        self.scorer = FrameScorer(context.artifacts["bundle"])
        if server := sys.modules.get("mlflow.pyfunc.scoring_server"):
            _serve_frames(server)

    def predict(
        self, context: PythonModelContext, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> pd.DataFrame:
        return self.scorer(model_input, params or {})


def _serve_frames(server: Any) -> None:
    """Make MLflow's server parse the requests to an fmpipe model as for a model without a signature.

    For one that checks its own input, the server would refuse `dataframe_split`, `dataframe_records` and CSV.
    """

    def invocations(data: Any, content_type: str, model: Any, input_schema: Any) -> Any:
        if "reads_any_frame" in (getattr(model.metadata, "metadata", None) or {}):
            model, input_schema = SimpleNamespace(predict=model.predict, metadata=None), None
        return usual(data, content_type, model, input_schema)

    if not hasattr(server, "usual_invocations"):
        server.usual_invocations = usual = server.invocations
        server.invocations = invocations


set_model(Model())
