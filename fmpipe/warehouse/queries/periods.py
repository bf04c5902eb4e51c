"""The periods of a backtest."""

from datetime import date, timedelta

from fmpipe.job.values import DAY, seconds
from fmpipe.runtime.errors import UserError
from fmpipe.warehouse.database import Warehouse, only_row
from fmpipe.warehouse.query_kind import QueryKind

_SPAN_PER_PERIOD = 10


def backtest_periods(warehouse: Warehouse, kind: QueryKind, folds: int) -> list[tuple[date, date]]:
    """Return the first and last day of equal periods that end with the newest label, and fill at most half the span.

    Each is `split.test_days` long, or else a tenth of the span, and a whole number of a forecast's steps.
    """
    target = kind.spec.target
    with warehouse.connect() as db:
        least = kind.label_spacing(db)
        first, last = only_row(db.execute(f"SELECT first::DATE, last::DATE FROM ({kind.label_span})"))
    days = (last - first).days + 1 if last else 0
    step = seconds(target.grid) // DAY if target.horizon and not target.path else 1
    length = kind.spec.split.test_days or days // max(_SPAN_PER_PERIOD, 2 * folds)
    length = max(length // step * step, least)
    if folds * length >= days:
        raise UserError(
            f"The labels span {max(days, 0)} days, too few for {folds} periods of {length}. Use fewer --folds."
        )
    starts = [last - timedelta(n * length - 1) for n in range(folds, 0, -1)]
    return [(start, start + timedelta(length - 1)) for start in starts]
