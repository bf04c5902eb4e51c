"""The table of scores, the same for a day's file and for a frame in a notebook."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa

from fmpipe.batches.arrays import Arrays, Floats
from fmpipe.inference.bundle import Bundle
from fmpipe.job import Candidates
from fmpipe.job.data_spec import DataSpec
from fmpipe.runtime.errors import UserError, suggest
from fmpipe.scoring.days import check_dated, newest_day
from fmpipe.scoring.reasons import reason_column, score_columns
from fmpipe.storage.locations import Location
from fmpipe.storage.owner_locks import scratch_in
from fmpipe.warehouse.database import Warehouse
from fmpipe.warehouse.events.loading import load_frame
from fmpipe.warehouse.features.encoder import write_arrays
from fmpipe.warehouse.queries.building import build_day_queries
from fmpipe.warehouse.queries.keys import keyed_rows, top_candidates


def score_parts(
    bundle: Bundle,
    spec: DataSpec,
    version: int | None,
    warehouse: Warehouse,
    day: date | None,
    everything: Floats | None = None,
) -> Iterator[pa.Table]:
    """The scores of an encoded warehouse for one day, or for all, in parts of bounded size and sorted by key.

    `everything` has the predictions of all queries, if they are already made.
    """
    arrays = Arrays.open(warehouse.arrays)
    if spec.candidates:
        output = _ranked_output(spec.candidates, bundle)
        if everything is None:
            everything = bundle.predictor.predict(arrays, np.arange(len(arrays.end)))
        parts = top_candidates(warehouse, spec, everything[:, output])
    else:
        parts = keyed_rows(warehouse, spec, day)
    for rows, table in parts:
        # In the order of their numbers, queries of one entity are neighbours and share work.
        in_order, position = np.unique(rows, return_inverse=True)
        predictions = bundle.predictor.predict(arrays, in_order) if everything is None else everything[in_order]
        columns = score_columns(bundle.manifest, predictions)
        if spec.output.reasons:
            columns["reasons"] = reason_column(bundle, arrays, in_order, predictions, spec.output.reasons)
        for name, column in columns.items():
            table = table.append_column(name, column.take(position))
        yield table.append_column("model_version", pa.repeat(pa.scalar(version, pa.int64()), len(rows)))


def score_frame(
    bundle: Bundle, version: int | None, events: pa.Table, day: date | None, candidates: Location | None = None
) -> pa.Table:
    """Score events that are as the user's SQL would leave them, history included.

    A model with candidates ranks them only for a `day`: those at the path given, or else at the one in its job.
    """
    spec = bundle.manifest.spec.for_scoring()
    check_dated(spec, day)
    ranked = spec.candidates if day else None
    if candidates and not ranked:
        raise UserError("The parameter 'candidates' needs a date, and a model whose job has [candidates].")
    if ranked and candidates:
        ranked = ranked.model_copy(update={"path": candidates})
    spec = spec.model_copy(update={"candidates": ranked})
    with scratch_in() as folder:
        warehouse = Warehouse(folder, spec.events.timezone)
        log = load_frame(warehouse, spec, events)
        if spec.per_entity:
            day = day or newest_day(spec, log)
        build_day_queries(warehouse, spec, day, day)
        write_arrays(warehouse, bundle.manifest.encoding)
        return pa.concat_tables(score_parts(bundle, spec, version, warehouse, day))


def _ranked_output(candidates: Candidates, bundle: Bundle) -> int:
    classes = bundle.manifest.encoding.classes
    if bundle.manifest.objective.kind != "multiclass":
        return 0
    if candidates.rank_by not in classes:
        advice = suggest(candidates.rank_by or "", classes)
        raise UserError(f"candidates.rank_by: the model has no class '{candidates.rank_by}'. {advice}")
    return classes.index(candidates.rank_by)
