"""The best rule's predictions for a sample of a day's rows. Its score file keeps them until the labels are known."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from fmpipe.features.arrays import Arrays, Floats, Indices
from fmpipe.inference.bundle import Manifest
from fmpipe.inference.rules import CalibratedRule

METADATA_KEY = "rule_sample"
_MOST_ROWS, _MOST_LISTED = 5_000, 10_000


class RuleSample(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    rule: CalibratedRule
    every: int
    """The sample is the file's first row, and each that lies a multiple of this many after it."""
    values: bytes

    @classmethod
    def of(cls, manifest: Manifest, arrays: Arrays, rows: Indices) -> Self:
        rule, every = manifest.rules[str(manifest.best_rule)], -(-len(rows) // _MOST_ROWS)
        assert isinstance(rule, CalibratedRule)
        values = arrays.rule_values(rule.position)[rows[::every]].astype("<f4").tobytes()
        return cls(name=str(manifest.best_rule), rule=rule, every=every, values=values)

    def predictions(self, positions: Indices) -> tuple[Indices, Floats]:
        """Return which of these rows of the file are in the sample, and the rule's predictions for those."""
        found = np.flatnonzero(positions % self.every == 0)
        values = np.frombuffer(self.values, "<f4")[positions[found] // self.every]
        return found, self.rule.of_values(values.astype(np.float64))


class ListSample(BaseModel):
    """The rule's lists for the file's first entity, and for each that lies a multiple of `every` entities after it."""

    name: str
    entities: int
    every: int
    lists: list[list[str]]

    @classmethod
    def of(cls, manifest: Manifest, arrays: Arrays, rows: Indices) -> Self:
        k, name = manifest.spec.target.top_k, str(manifest.best_rule)
        every, names = -(-len(rows) * k // _MOST_LISTED), arrays.ranked.names["name"]
        listed = manifest.rules[name].predict(arrays, rows[::every])[:, :k].astype(np.int64)
        lists = [names.take(own[own >= 0]).to_pylist() for own in listed]
        return cls(name=name, entities=len(rows), every=every, lists=lists)


def rule_metadata(manifest: Manifest, arrays: Arrays, rows: Indices) -> dict[str, str]:
    """Return the sample for a file that has these queries in this order."""
    if not (manifest.best_rule and len(rows)):
        return {}
    return {METADATA_KEY: (ListSample if arrays.items else RuleSample).of(manifest, arrays, rows).model_dump_json()}
