"""From a column of cells to positions in its field's block of embedding rows, and the values that scale them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmpipe.features.arrays import EncodedFields, Floats, Indices
from fmpipe.features.encoding import (
    NULL,
    PADDING,
    RESERVED,
    UNSEEN,
    Bins,
    Categories,
    Encoding,
    Field,
    Level,
    LevelByType,
)


def selected(encoding: Encoding, shown: list[int]) -> list[str]:
    """Return the SQL of the columns that `encoded` reads."""
    fields = [encoding.fields[n] for n in shown]
    types = [field.type_column for field in fields if isinstance(field, LevelByType)]
    return [
        *dict.fromkeys([*(field.column for field in fields), *types]),
        *(_buckets(field) for field in fields if _hashes(field)),
    ]


def _hashes(field: Field) -> bool:
    return isinstance(field, Categories) and field.buckets > 0


def _buckets(field: Field) -> str:
    assert isinstance(field, Categories)
    if field.kind == "multi_valued":
        return f"list_transform({field.column}, lambda item: bucket(item, {field.buckets})) AS {field.column}_bucket"
    return f"bucket({field.column}, {field.buckets}) AS {field.column}_bucket"


def encoded(
    encoding: Encoding, shown: list[int], cells: pa.RecordBatch, scaled: list[int] | slice = slice(None)
) -> EncodedFields:
    """Return the embedding rows (N, F), and the factors of the slots `scaled`. Fields not `shown` stay padding."""
    starts, places = encoding.starts, encoding.places
    index = np.zeros((places[-1].stop, len(cells)), np.int32)
    value = np.zeros(index.shape, np.float32)
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    for n in shown:
        field = encoding.fields[n]
        second = field.type_column if isinstance(field, LevelByType) else f"{field.column}_bucket" * _hashes(field)
        position, factor = encode(field, columns[field.column], columns.get(second))
        index[places[n]], value[places[n]] = np.where(position < 0, PADDING, starts[n] + position).T, factor.T
    return index.T, value[scaled].T


def encode(field: Field, cells: pa.Array, second: pa.Array | None = None) -> tuple[Indices, Floats]:
    """Return the positions and values (N, slots) of N cells. An empty slot has position -1.

    `second` holds the cells' hashes if the field has hash buckets, or their types if it is scaled by type.
    """
    if isinstance(field, Categories) and field.kind == "multi_valued":
        return _items(field, cells, second)
    null = cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    value = np.ones(len(cells))
    match field:
        case Categories():
            position = _categories(field, cells, second)
        case Bins():
            position = RESERVED + np.searchsorted(field.edges, cells.to_numpy(zero_copy_only=False))
        case Level():
            inside = np.clip(cells.to_numpy(zero_copy_only=False), field.knots[0], field.knots[-1])
            position, value = np.full(len(cells), RESERVED), np.interp(inside, field.knots, field.scores)
        case LevelByType():
            place = positions(second, field.values, -1)
            centre, spread = np.append(field.centres, np.nan)[place], np.append(field.spreads, 1)[place]
            value = np.arcsinh((cells.to_numpy(zero_copy_only=False) - centre) / spread).clip(-3, 3)
            position, null = np.full(len(cells), RESERVED), np.isnan(value)
    return np.where(null, NULL, position)[:, None], np.where(null, 1.0, value)[:, None]


def label_numbers(cells: pa.Array, classes: list[str]) -> Floats:
    """Return labels as numbers, or as positions in `classes`. An unseen class gets the position after the last."""
    if not classes:
        return cells.to_numpy(zero_copy_only=False)
    return np.where(cells.is_null().to_numpy(zero_copy_only=False), np.nan, positions(cells, classes, len(classes)))


def positions(cells: pa.Array, values: list[str], otherwise: int) -> NDArray[np.int64]:
    return pc.index_in(cells, value_set=pa.array(values, cells.type)).fill_null(otherwise).to_numpy()


def _categories(field: Categories, cells: pa.Array, buckets: pa.Array | None) -> Indices:
    position = positions(cells, field.values, -1)
    others = UNSEEN if buckets is None else RESERVED + len(field.values) + buckets.fill_null(0).to_numpy()
    return np.where(position < 0, others, RESERVED + position)


def _items(field: Categories, cells: pa.Array, buckets: pa.Array | None) -> tuple[Indices, Floats]:
    """Encode sets, with values that average their items. A set with too many items keeps the most frequent."""
    row = pc.list_parent_indices(cells).to_numpy()
    item = _categories(field, cells.flatten(), None if buckets is None else buckets.flatten())
    order = np.lexsort((item, item == UNSEEN, row))
    slot = np.arange(len(row)) - np.searchsorted(row, row)
    kept = slot < field.slots
    position = np.full((len(cells), field.slots), -1)
    position[:, 0] = NULL
    position[row[kept], slot[kept]] = item[order][kept]
    filled = position >= 0
    return position, filled / filled.sum(axis=1, keepdims=True)
