"""The embedded Prefect server's process. It prints its port once it serves, and ends with its parent."""

import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fmpipe.flows.server.connection import starting
from fmpipe.runtime.child_process import on_parent_exit
from fmpipe.runtime.process import tune_memory
from fmpipe.storage.workspace import Workspace

_SECONDS_TO_STOP = 10


def serve(workspace: Workspace) -> None:
    stop: Callable[[], object] = partial(os._exit, 0)  # nothing is written during the imports
    on_parent_exit(lambda: stop())
    tune_memory()

    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with starting(workspace):  # a lock that the parent held would end with the parent
                await super().startup(sockets)
                if not self.started:
                    sys.exit(1)
            if self.should_exit:
                os._exit(0)
            with suppress(BrokenPipeError):
                print(self.servers[0].sockets[0].getsockname()[1], flush=True)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            """Store what is pending, then exit at once. Prefect's own shutdown can hang right after a start."""
            threading.Timer(_SECONDS_TO_STOP, os._exit, [1]).start()
            await super().shutdown(sockets)
            os._exit(0)

    app = create_app(ephemeral=True, final=True)
    server = Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_level="error", timeout_graceful_shutdown=1))
    stop = partial(setattr, server, "should_exit", True)
    server.run()


if __name__ == "__main__":
    serve(Workspace(Path(sys.argv[1])))
