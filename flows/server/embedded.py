"""The embedded Prefect server's process. It prints its port once it serves, and ends when its stdin closes.

That pipe closes however the parent ends, so even `kill -9` leaves no server behind.
"""

import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import uvicorn
from prefect.server.api.server import create_app

from fmpipe.flows.server.connection import starting
from fmpipe.storage.workspace import Workspace


class Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        with starting(Workspace(Path(sys.argv[1]))):  # the parent's lock would end with the parent
            await super().startup(sockets)
            if not self.started:
                sys.exit(1)
        with suppress(BrokenPipeError):
            print(self.servers[0].sockets[0].getsockname()[1], flush=True)

    def stop_with_parent(self) -> None:
        sys.stdin.read()
        self.should_exit = True


if __name__ == "__main__":
    app = create_app(ephemeral=True, final=True)
    server = Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_level="error", timeout_graceful_shutdown=1))
    threading.Thread(target=server.stop_with_parent, daemon=True).start()
    server.run()
