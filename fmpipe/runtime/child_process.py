"""Run a command, and stop it with all its children when stdin closes.

That pipe closes however the parent ends, so even `kill -9` leaves no server behind.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

_SECONDS_TO_STOP = 10


def stop_with_parent(child: "subprocess.Popen[bytes]") -> None:
    os.read(0, 1)
    os.killpg(child.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_SECONDS_TO_STOP)
    child.kill()


if __name__ == "__main__":
    process = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, start_new_session=True)
    threading.Thread(target=stop_with_parent, args=[process], daemon=True).start()
    status = process.wait()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    sys.exit(status)
