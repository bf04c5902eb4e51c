"""The best rule's numbers for a sample of a day's rows. Its score file keeps them until the labels are known."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fmpipe.batches.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Manifest
from fmpipe.inference.rules import CalibratedRule

METADATA_KEY = "rule_sample"
_MOST_ROWS = 5_000


class RuleSample(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    rule: CalibratedRule
    every: int
    """The sample is the file's first row, and each that lies a multiple of this many after it."""
    values: bytes

    @classmethod
    def of(cls, manifest: Manifest, arrays: Arrays, rows: Indices) -> Self | None:
        if not (manifest.best_rule and len(rows)):
            return None
        rule, every = manifest.rules[manifest.best_rule], -(-len(rows) // _MOST_ROWS)
        values = arrays.rule[rows[::every], rule.position].astype("<f4").tobytes()
        return cls(name=manifest.best_rule, rule=rule, every=every, values=values)

    def predictions(self, positions: Indices) -> tuple[Indices, Floats]:
        """Return which of these rows of the file are in the sample, and the rule's predictions for those."""
        found = np.flatnonzero(positions % self.every == 0)
        values = np.frombuffer(self.values, "<f4")[positions[found] // self.every]
        return found, self.rule.of_values(values.astype(np.float64))
