"""Training in several processes under torchrun. They coordinate through a folder, so no store listens on a port."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import joblib
from pydantic import BaseModel

from fmpipe.inference.bundle import Bundle
from fmpipe.inference.devices import check_devices
from fmpipe.job import Train
from fmpipe.runtime import child_process, progress
from fmpipe.runtime.errors import Fault, UserError
from fmpipe.storage.owner_locks import in_use, scratch_in
from fmpipe.training.loop import ValidationPoint
from fmpipe.training.training_spec import TrainingSpec

SPEC, MESSAGES, BUNDLE = "order.json", "news.jsonl", "bundle"

_SECONDS_TO_MEET, _SECONDS_TO_STOP, _PAUSE = 600, 20, 0.2


class WorkerMessage(BaseModel):
    """A message from a training process to the one that launched it. Only rank 0 sends anything but errors."""

    point: ValidationPoint | None = None
    progress: tuple[str, int, int, str] | None = None
    epochs: float | None = None
    mistake: str | None = None
    fault: str | None = None

    def send(self, folder: Path) -> None:
        with (folder / MESSAGES).open("a", encoding="utf-8") as file:
            file.write(self.model_dump_json(exclude_none=True) + "\n")


def launch(
    training_spec: TrainingSpec, on_validation: Callable[[ValidationPoint], None], rendezvous: Path | None
) -> tuple[Bundle, float]:
    with scratch_in(rendezvous) as folder:
        (folder / MESSAGES).touch()
        (folder / "draft").write_text(training_spec.model_dump_json(), encoding="utf-8")
        (folder / "draft").replace(folder / SPEC)
        with _torchrun(folder, training_spec.manifest.train) as process:
            for message in _follow(folder / MESSAGES, process):
                if message.mistake or message.fault:
                    raise UserError(message.mistake) if message.mistake else Fault(message.fault)
                if message.point:
                    on_validation(message.point)
                if message.progress:
                    progress.report(*message.progress)
                if message.epochs is not None:
                    return Bundle.load(folder / BUNDLE, "cpu"), message.epochs
        raise _ended_early(training_spec.manifest.train)


def join(rendezvous: Path) -> None:
    """Wait for a training that another host has launched, and take part in it."""
    while not (folder := next((each for each in in_use(rendezvous) if (each / SPEC).exists()), None)):
        time.sleep(_PAUSE)
    train = TrainingSpec.model_validate_json((folder / SPEC).read_bytes()).manifest.train
    with _torchrun(folder, train) as process:
        if process.wait():
            raise _ended_early(train)


@contextmanager
def _torchrun(folder: Path, train: Train) -> Iterator["subprocess.Popen[bytes]"]:
    """Start this host's training processes. They end when this process does."""
    check_devices(train)
    options = {
        "nnodes": train.hosts,
        "nproc-per-node": train.processes,
        "max-restarts": 0,
        "rdzv-backend": "c10d",
        "rdzv-endpoint": folder / "rendezvous",
        "rdzv-conf": f"store_type=file,join_timeout={_SECONDS_TO_MEET}",
        "local-addr": "127.0.0.1",
    }
    flags = [f"--{key}={value}" for key, value in options.items()]
    defaults = {"OMP_NUM_THREADS": str(max(joblib.cpu_count() // train.processes, 1))}
    defaults["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # or each process warns that it looks for unused weights
    if train.hosts == 1:
        defaults |= dict.fromkeys(
            ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo"
        )
    command = [sys.executable, "-m", "torch.distributed.run", *flags, "--module", "fmpipe.training.worker", str(folder)]
    environment = {name: value for name, value in defaults.items() if name not in os.environ}
    process = child_process.start(command, environment | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}, stdout=2)
    try:
        yield process
        process.wait(_SECONDS_TO_STOP)
    finally:
        process.terminate()
        process.communicate()


def _follow(file: Path, process: "subprocess.Popen[bytes]") -> Iterator[WorkerMessage]:
    ended, read = False, 0
    while not ended:
        time.sleep(_PAUSE)
        ended = process.poll() is not None
        with file.open("rb") as opened:  # a network file system shows what was added only to a new reader
            opened.seek(read)
            lines = [line for line in opened if line.endswith(b"\n")]
        read += sum(map(len, lines))
        yield from map(WorkerMessage.model_validate_json, lines)


def _ended_early(train: Train) -> Fault:
    others = (
        f" Each of the other hosts must run `fmpipe join JOB` within {_SECONDS_TO_MEET} seconds."
        if train.hosts > 1
        else ""
    )
    return Fault(f"A training process ended early. Train again to go on from the last checkpoint.{others}")
