"""`fm` by the recipe of examples/bars.toml beside FuxiCTR's, from the same weights and batches: valid AUC by epoch."""

import tempfile
import tomllib
from collections import deque
from dataclasses import replace
from pathlib import Path

import fuxi
import numpy as np
import torch
import workloads

from fmpipe.features.arrays import Arrays, Indices
from fmpipe.job import Target, Train
from fmpipe.targets.catalog import fit_objective
from fmpipe.targets.metrics import auc
from fmpipe.training.stepper import Stepper

ROWS, FIELDS, VALUES, EPOCHS = 60_000, 3, 100, 24
RECIPE = tomllib.loads((Path(__file__).parents[1] / "examples/bars.toml").read_text("utf-8"))
PENALTY = 1e-3
"""The recipe's own would keep every vector at zero on so small a table."""


def interactions(folder: Path) -> workloads.Data:
    """A rare label that only a product of two fields' vectors explains."""
    data, random = workloads.table(folder, ROWS, FIELDS, FIELDS * VALUES), np.random.default_rng(0)
    arrays, vectors = Arrays.open(folder, writable=True), random.normal(size=(data.sizes.features, 2))
    appeal = (vectors[arrays.query_index[:, 0]] * vectors[arrays.query_index[:, 1]]).sum(axis=1)
    arrays.label[:], arrays.split[:] = random.logistic(size=ROWS) < appeal - 2, random.random(ROWS) < 0.2
    return replace(data, arrays=arrays)


def curves(data: workloads.Data, settings: Train) -> list[list[float | None]]:
    torch.manual_seed(0)
    arrays, shape = data.arrays, {key: RECIPE["model"][key] for key in ("embedding_size", "embedding_deviation")}
    ours = workloads.predictor("fm", data, torch.device("cpu"), **shape)
    ours = replace(ours, objective=fit_objective(Target(kind="binary", column="label"), arrays, settings))
    theirs = fuxi.model(FIELDS, VALUES, shape, settings.embedding_l2, gpu=-1)
    for tables, own in ((theirs.embed, ours.network.embed), (theirs.fm, ours.network.linear)):
        for table, rows in zip(
            (p for p in tables.parameters() if p.ndim == 2), own.table.weight[1:].split(VALUES), strict=True
        ):
            table.data = rows.detach().clone()

    def batch(rows: Indices) -> dict[str, torch.Tensor]:
        cells = torch.tensor((arrays.query_index[rows] - 1) % VALUES).long()
        return {f"f{n}": cells[:, n] for n in range(FIELDS)} | {"label": torch.tensor(arrays.label[rows])}

    stepper, valid, found = Stepper(ours, arrays, settings), arrays.rows("valid"), []
    for epoch in map(stepper.epoch, range(EPOCHS)):
        deque(stepper.run(epoch))
        deque(theirs.train_step(batch(plan.rows)) for plan in epoch)
        scores = ours.predict(arrays, valid), theirs(batch(valid))["y_pred"].detach().numpy()
        found.append([auc(own[:, 0], arrays.truth(valid)) for own in scores])
    return found


def main() -> None:
    recipe = Train(**RECIPE["train"] | {"embedding_l2": PENALTY})
    with tempfile.TemporaryDirectory() as folder:
        data = interactions(Path(folder))
        exact, from_base_rate = (
            curves(data, recipe),
            curves(data, recipe.model_copy(update={"start_at_base_rate": True})),
        )
    print("| Epoch | `fm` | FuxiCTR | `fm` with `start_at_base_rate` |\n|---|---|---|---|")
    for epoch in range(2, EPOCHS, 3):
        print(f"| {epoch + 1} |", *(f"{each:.4f} |" for each in (*exact[epoch], from_base_rate[epoch][0])))


if __name__ == "__main__":
    main()
