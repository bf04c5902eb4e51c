"""The process of MLflow's server, behind one password.

MLflow's own authentication keeps a database of users and decides route by route. This check covers every request.
"""

import os
import secrets
import sys
from base64 import b64encode
from pathlib import Path
from typing import Any

from fmpipe.registry.store import Registry
from fmpipe.storage.workspace import Workspace


def serve(workspace: Workspace, port: int) -> None:
    registry, expected = Registry(workspace, "fmpipe"), b"Basic " + b64encode(workspace.password().encode())
    remote = registry.registry_uri.startswith(("http", "databricks"))
    # What `mlflow server` would pass to its worker. MLflow reads some of it on import.
    os.environ.update(
        _MLFLOW_SERVER_FILE_STORE=registry.uri,
        _MLFLOW_SERVER_REGISTRY_STORE=registry.uri if remote else registry.registry_uri,
        # Artifacts that went through the server could not be found again once it has stopped.
        _MLFLOW_SERVER_ARTIFACT_ROOT=(workspace.root / "artifacts").as_uri(),
        _MLFLOW_SGI_NAME="uvicorn",
    )
    import uvicorn
    from mlflow.server.fastapi_app import app

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or scope["path"] == "/health" or secrets.compare_digest(given, expected):
            await app(scope, receive, send)
        else:
            challenge = [(b"www-authenticate", b'Basic realm="fmpipe"')]
            await send({"type": "http.response.start", "status": 401, "headers": challenge})
            await send({"type": "http.response.body"})

    uvicorn.run(guarded, host="127.0.0.1", port=port, ws="none", access_log=False)


if __name__ == "__main__":
    serve(Workspace(Path(sys.argv[1])), int(sys.argv[2]))
