"""Weights under which the labels that no treatment has touched stand in for all.

Leaving out the treated is not enough. Only those who stay can be treated, so the rest would have too many who left.
Weights are worked out within cells of like queries, since a campaign is aimed at some and not at others.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fmpipe.features.arrays import Floats, Indices

_PRIOR_CONTROLS = 10
"""A cell's share of controls is pulled towards the overall one, as if by so many more controls."""
_LEAST_EXPECTED = 4
"""A cell that should have so many controls, and has none, was treated without any."""
_OFTEN, _NEARLY_ALL = 0.2, 0.8
"""From these shares of treated queries on, the holdout alone speaks for a cell, and without controls nothing can."""


@dataclass(frozen=True)
class Exposure:
    treated_after: Floats
    """The days from the cutoff to the first treatment that touches the label, or infinity."""
    left_after: Floats
    control: Floats
    """0 unless the entity was chosen and left alone. Above 1 if that happened several times, by as many chances."""
    held_out: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        return cls(*(rows[name].to_numpy() for name in cls.__dataclass_fields__))

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(*(own[rows] for own in vars(self).values()))

    @property
    def treated(self) -> NDArray[np.bool_]:
        return np.isfinite(self.treated_after)

    @property
    def is_control(self) -> NDArray[np.bool_]:
        return (self.control > 0) & ~self.treated


def stand_in_weights(cells: Indices, exposure: Exposure) -> tuple[Floats, NDArray[np.bool_]]:
    """Return each query's weight, and whether it lies in a cell whose outcome without a treatment cannot be known."""
    weights, unknown = np.ones(len(cells)), np.zeros(len(cells), bool)
    chosen = (exposure.treated | exposure.is_control).sum()
    share = exposure.control[exposure.is_control].sum() / max(chosen, 1)
    for rows in (np.flatnonzero(cells == cell) for cell in np.unique(cells[exposure.treated | exposure.is_control])):
        found = _of_cell(exposure[rows], share)
        weights[rows], unknown[rows] = 0 if found is None else found, found is None
    return weights * ~exposure.treated, unknown


def _of_cell(own: Exposure, usual_share: float) -> Floats | None:
    chosen, controls = (own.treated | own.is_control).sum(), own.control[own.is_control].sum()
    if controls or 0 < chosen * usual_share < _LEAST_EXPECTED:
        share = (controls + _PRIOR_CONTROLS) / (chosen + _PRIOR_CONTROLS / usual_share)
        return np.where(own.is_control, own.control / share, 1.0)
    holdout = own.held_out & ~own.treated
    if holdout.any() and own.treated.mean() >= _OFTEN:
        return holdout / holdout.mean()
    weights = 1 / _chance_untreated(own).clip(1e-3)
    return weights if own.treated.mean() < _NEARLY_ALL and weights[~own.treated].max() * (1 - _NEARLY_ALL) < 1 else None


def _chance_untreated(own: Exposure) -> Floats:
    """Return Kaplan and Meier's estimate of each query's chance to stay untreated for as long as it was there."""
    starts = np.floor(own.treated_after).clip(-1)
    days, treated = np.unique(starts[own.treated], return_counts=True)
    present = np.sort(np.where(own.treated, starts, np.floor(own.left_after)))
    chances = np.cumprod(1 - treated / (len(present) - np.searchsorted(present, days)))
    return np.append(1.0, chances)[np.searchsorted(days, np.floor(own.left_after), "right")]
