"""One training process, which torchrun starts with the folder that all of them share."""

import os
import sys
import threading
from pathlib import Path

import torch
from torch import distributed

from fmpipe.inference.devices import choose_device
from fmpipe.runtime import progress
from fmpipe.runtime.child_process import on_parent_exit
from fmpipe.runtime.errors import UserError
from fmpipe.runtime.process import tune_memory
from fmpipe.training.launch import BUNDLE, SPEC, WorkerMessage
from fmpipe.training.process_group import ProcessGroup
from fmpipe.training.training_spec import TrainingSpec

_REPORTS_PER_EPOCH = 50


def work(folder: Path) -> None:
    training_spec = TrainingSpec.model_validate_json((folder / SPEC).read_bytes())
    process_group, device = (
        ProcessGroup(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])),
        choose_device(training_spec.manifest.train.device),
    )
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    store = distributed.FileStore(str(folder / "store"), process_group.size)  # type: ignore[attr-defined]
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=process_group.rank, world_size=process_group.size)

    def tell(message: WorkerMessage) -> None:
        if not process_group.rank:
            message.send(folder)

    def report(stage: str, done: int, total: int, note: str) -> None:
        if done % (total // _REPORTS_PER_EPOCH + 1) == 0:
            tell(WorkerMessage(progress=(stage, done, total, note)))

    with progress.listening(report):
        bundle, epochs = training_spec.run(device, lambda point: tell(WorkerMessage(point=point)), process_group)
    if not process_group.rank:
        bundle.save(folder / BUNDLE)
    distributed.barrier()
    distributed.destroy_process_group()
    tell(WorkerMessage(epochs=epochs))


if __name__ == "__main__":
    tune_memory()
    on_parent_exit(lambda: os._exit(1))
    try:
        work(meeting := Path(sys.argv[1]))
    except (UserError, OSError) as error:
        (WorkerMessage(mistake=str(error)) if isinstance(error, UserError) else WorkerMessage(fault=str(error))).send(
            meeting
        )
        threading.Event().wait()  # until the launcher stops every process, so that torchrun prints no traceback
