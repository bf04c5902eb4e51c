"""fmpipe's queries per second beside the reference pair's and FuxiCTR's. docs/benchmarks.md has the method."""

import argparse
import importlib.util
import math
import platform
import runpy
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
import workloads
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workloads import Work

from fmpipe.inference.devices import choose_device
from fmpipe.job import Train
from fmpipe.models.windowed import WindowedLlama, WindowedLSTM

ROUNDS, CTR_BATCH, CPU_BATCHES = 7, 4_096, (128, 512)
REFERENCES = {"fm_lstm": WindowedLSTM.model_class, "fm_llama": WindowedLlama.model_class}
RECIPES: dict[str, tuple[int, int, dict[str, Any], dict[str, Any]]] = {
    "24 fields, 2M values": (
        24,
        2_000_000,
        {"embedding_size": 16, "deep_sizes": [128, 64], "dropout": 0.0, "batch_norm": False},
        {},
    ),
    "the BARS recipe": (
        10,
        5_400,
        {"embedding_size": 10, "deep_sizes": [400, 400, 400], "dropout": 0.2, "batch_norm": True},
        {"embedding_l2": 0.01, "averaging": False, "field_dropout": 0},
    ),
}

Race = tuple[str, Work, dict[str, list[Work]]]
"""The work's name, ours, and each rival at each of its batch sizes."""


def sequence_races(folder: Path, device: torch.device, original: dict[str, Any]) -> Iterator[Race]:
    scale, batches = (1, CPU_BATCHES) if device.type == "cpu" else (100, (1_024, 4_096, 16_384))
    log = workloads.log(folder / "log", 1_000 * scale)
    latest = workloads.log(folder / "latest", min(4_000 * scale, 100_000), 1)
    offers = workloads.log(folder / "offers", 500 * scale, 100)
    for name, ours in REFERENCES.items():
        model = workloads.predictor(name, log, device)
        classes = {"reference": ours} | ({"original": original[ours.__name__]} if original else {})
        train, score = (
            {rival: [workloads.reference(classes[rival], name, n, device, mode) for n in batches] for rival in classes}
            for mode in (True, False)
        )
        yield f"Train `{name}`", workloads.training(model, log, Train(), 16), train
        yield f"Score one query per entity, `{name}`", workloads.scoring(model, latest, 10**9), score
        yield f"Backfill every event, `{name}`", workloads.scoring(model, log, 8_000 * scale), score
        yield f"Score 100 candidates per entity, `{name}`", workloads.scoring(model, offers, 10**9), score


def ctr_races(folder: Path, device: torch.device) -> Iterator[Race]:
    for title, (fields, values, settings, train) in RECIPES.items():
        data, recipe = (
            workloads.table(folder / title, 256 * CTR_BATCH, fields, values),
            Train(batch_size=CTR_BATCH, **train),
        )
        rivals = []
        if importlib.util.find_spec("fuxictr"):
            import fuxi

            gpu = -1 if device.type == "cpu" else device.index or 0
            rivals = [fuxi.training(fields, values, settings, recipe.embedding_l2, CTR_BATCH, gpu)]
        steps = 8 if recipe.embedding_l2 and device.type == "cpu" else 128  # with one sweep of a large table
        ours = workloads.training(workloads.predictor("deepfm", data, device, **settings), data, recipe, steps)
        yield f"Train `deepfm`, {title}", ours, {"FuxiCTR": rivals}


def rates(works: list[Work], device: torch.device, until: float = math.inf) -> list[float]:
    """They take turns, so that a busy moment of the machine meets them all.

    The first round warms up. After the second, none begins later than the time `until`.
    """

    def rate(work: Work) -> float:
        began = time.perf_counter()
        work.do()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return work.queries / (time.perf_counter() - began)

    rounds = [[rate(work) for work in works] for n in range(ROUNDS + 1) if n < 2 or time.monotonic() < until]
    return [statistics.median(own) for own in zip(*rounds[1:], strict=True)]


def matrix_rate(device: torch.device) -> float:
    size = 1_024 if device.type == "cpu" else 8_192
    x = torch.randn(size, size, device=device)
    return rates([Work(20 * 2 * size**3, lambda: [x @ x for _ in range(20)])], device)[0]


def operations(work: Work) -> float:
    """Per query, in matrix products. Fused kernels and CUDA graphs hide theirs, so this is for the CPU, unfused."""
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * math.prod(left) * right[1]}
    counter = FlopCounterMode(display=False, custom_mapping=in_place)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), sdpa_kernel(SDPBackend.MATH), counter:
        work.do()
    return counter.get_total_flops() / work.queries


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities().get('cpu_name', platform.machine())}, {torch.get_num_threads()} threads"


def row(title: str, ours: Work, rivals: dict[str, list[Work]], device: torch.device, peak: float, until: float) -> str:
    found = iter(rates([ours, *chain(*rivals.values())], device, until))
    rate = next(found)
    best = {name: max(islice(found, len(works))) for name, works in rivals.items() if works}
    against = "; ".join(f"{name} {theirs:,.0f}/s" for name, theirs in best.items())
    ratios = "; ".join(f"{rate / theirs:.1f}" for theirs in best.values())
    share = f"{operations(ours) * rate / peak:.0%}" if device.type == "cpu" else ""
    return f"| {title} | {rate:,.0f}/s | {against} | {ratios} | {share} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", default="", help="run the rows whose work has this text")
    parser.add_argument("--original", help="a Python file with the two original classes, to time as rivals too")
    parser.add_argument("--seconds", type=float, default=math.inf, help="time fewer rounds, to end after about these")
    arguments = parser.parse_args()
    end = time.monotonic() + arguments.seconds
    device, original = choose_device(arguments.device), runpy.run_path(arguments.original) if arguments.original else {}
    peak = matrix_rate(device)
    print(f"{hardware(device)}, torch {torch.__version__}, {peak / 1e9:,.0f} GFLOPS in float32 matrix products\n")
    print("| Work | fmpipe | Against | Ratio | Of the matrix rate |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        races = chain(sequence_races(Path(folder), device, original), ctr_races(Path(folder), device))
        for left, race in zip(range(4 * len(REFERENCES) + len(RECIPES), 0, -1), races, strict=True):
            if arguments.only in race[0]:
                now = time.monotonic()
                print(row(*race, device, peak, until=now + (end - now) / left), flush=True)


if __name__ == "__main__":
    main()
