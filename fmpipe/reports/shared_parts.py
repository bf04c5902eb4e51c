"""The grids and sentences that more than one view, report or log shows."""

from collections.abc import Mapping

from fmpipe.reports.parts import Grid, Part, grid
from fmpipe.results import (
    RELATIVE_LOSS,
    BacktestResult,
    Effect,
    Fold,
    HeldDay,
    LeaderboardRow,
    Learned,
    OpenAlert,
    Rows,
    SplitMetrics,
    TargetEffect,
    TargetResult,
    as_loss,
    best_of,
)
from fmpipe.runtime.terms import command

_SECOND_METRIC = {"log_loss": "auc", "rmse": "mae", "ndcg": "recall", RELATIVE_LOSS: ""}
"""By criterion, the metric that is shown beside it."""

_ALERT_ADVICE = (
    "The scores were published. Open the monitoring report. If the source is wrong, mend it and replace those days "
    "with {}. If the world has changed, retrain."
)


def row_counts(rows: Rows) -> str:
    return f"Queries: {rows.train:,} train, {rows.valid:,} valid, {rows.test:,} test."


def metric_grid(
    metrics: SplitMetrics, baseline: SplitMetrics, intervals: Mapping[str, tuple[float, float]] = {}
) -> Grid:
    spans = {name: f"{low:.4f} to {high:.4f}" for name, (low, high) in intervals.items()}
    columns: list[Mapping[str, object]] = [metrics.valid, baseline.valid, metrics.test, baseline.test]
    columns += [spans] if spans else []
    names = dict.fromkeys(name for column in columns for name in column)
    rows = ([name, *(column.get(name, "") for column in columns)] for name in names)
    return grid(["metric", "valid", "constant", "test", "constant", "95% interval of test"][: len(columns) + 1], rows)


def target_parts(targets: Mapping[str, TargetResult]) -> list[Part]:
    """Return a line for each of several targets, with its figures on the test split."""
    lines = []
    for name, own in targets.items():
        criterion = next(each for each in _SECOND_METRIC if each in own.metrics.test)
        rule = min((each.test[criterion] for each in own.rules.values()), default="")
        errors = own.metrics.test[criterion], own.baseline.test[criterion], rule
        lines.append([name, criterion, *errors, own.metrics.test.get("auc", ""), ", ".join(list(own.importance)[:2])])
    return [grid(["target", "error", "test", "constant", "best rule", "auc", "most important"], lines)] if lines else []


def rule_parts(rules: dict[str, SplitMetrics], most: int = 3) -> list[Part]:
    """Return a grid of the rules that do best on the valid split."""
    if not rules:
        return []
    shown = [
        name
        for name in ("log_loss", "rmse", "auc", "mae", "ndcg", "recall")
        if name in next(iter(rules.values())).valid
    ]
    best = sorted(rules, key=lambda name: as_loss(shown[0], rules[name].valid[shown[0]]))[:most]
    columns = [(split, name) for split in ("valid", "test") for name in shown]
    rows = ([rule, *(getattr(rules[rule], split).get(name, "") for split, name in columns)] for rule in best)
    return [grid(["one-line rule", *map(" ".join, columns)], rows)]


def member_line(weights: dict[str, float], loss: str) -> str:
    members = ", ".join(f"{weight:.0%} {name}" for name, weight in weights.items())
    return f"The prediction is {members}. The loss was {loss}."


def fold_grid(folds: list[Fold]) -> Grid:
    """Return a line per period, with half the width of the model's interval."""
    name, lines = next(iter(folds[0].intervals)), []
    others = {_SECOND_METRIC[name]: _SECOND_METRIC[name], "total_ratio": "predicted over actual"}
    others |= {"coverage": "within the quantiles"} if "pinball" in folds[0].metrics else {}
    others = {key: title for key, title in others.items() if any(key in fold.metrics for fold in folds)}
    for fold in folds:
        (low, high), rule = fold.intervals[name], best_of(name, fold.rules)
        ours = [f"{fold.metrics[name]:.4f} ±{(high - low) / 2:.4f}", *(fold.metrics.get(key, "") for key in others)]
        theirs = [rule, fold.rules[rule][name]] if rule else ["", ""]
        lines.append([f"{fold.first_day} to {fold.last_day}", f"{fold.rows:,}", *ours, *theirs])
    return grid(["period", "rows", name, *others.values(), "best rule", f"its {name}"], lines)


def rival_parts(result: BacktestResult) -> list[Part]:
    rivals = {fold.first_day: fold.against for fold in result.folds if fold.against}
    names = [
        n
        for n in (result.criterion, _SECOND_METRIC[result.criterion])
        if any(n in rival.metrics for rival in rivals.values())
    ]
    rows = (
        [day, f"{rival.rows:,}", *(own.get(name, "") for name in names for own in (rival.model, rival.metrics))]
        for day, rival in rivals.items()
    )
    header = ["from", "rows in both", *(f"{whose} {name}" for name in names for whose in ("model's", "their"))]
    return [grid(header, rows)] if rivals else []


def leaderboard(standings: list[LeaderboardRow]) -> Grid:
    """Return the leaderboard, with half the width of its interval beside each metric."""
    columns = [(split, metric) for split, metrics in standings[0].intervals.items() for metric in metrics]

    def line(standing: LeaderboardRow) -> list[str]:
        values = standing.metrics.model_dump()
        ranges = [(values[split][metric], *standing.intervals[split][metric]) for split, metric in columns]
        costs = [f"{standing.parameters:,}", f"{standing.fit_seconds:.0f}", f"{standing.rows_per_second:,.0f}"]
        return [standing.model, *(f"{value:.4f} ±{(high - low) / 2:.4f}" for value, low, high in ranges), *costs]

    return grid(["model", *map(" ".join, columns), "parameters", "training s", "scored/s"], map(line, standings))


def open_alert_parts(alerts: list[OpenAlert]) -> list[Part]:
    rows = ([each.measure, each.column, each.value, each.limit, each.first_day] for each in alerts)
    return (
        [grid(["open alert", "column", "value", "limit", "first day"], rows), _ALERT_ADVICE.format(command("score"))]
        if alerts
        else []
    )


def held_parts(held: list[HeldDay]) -> list[Part]:
    rows = ([each.day, each.outcome, each.table, each.column, each.reason] for each in held)
    return [grid(["held day", "state", "table", "column", "cause"], rows)] if held else []


def open_alert_line(alert: OpenAlert) -> str:
    subject = f"{alert.measure} of '{alert.column}'" if alert.column else alert.measure
    side = "above" if alert.value > alert.limit else "below"
    return f"Open since {alert.first_day}: {subject} is {alert.value:.3g}, {side} its limit of {alert.limit:.3g}."


def learned_line(learned: Learned) -> str:
    """Say what the model that scores has learned from."""
    if learned.refit:
        text = f"The model that scores was then refitted on all {learned.rows:,} labels"
    else:
        text = "The model that scores has learned from the train split alone, without a refit"
    text += f", up to {learned.until}." if learned.until else "."
    text += f" A label's weight halves every {learned.half_life} days." if learned.half_life else ""
    return text + " Its level is that of the newest labels." * learned.follows_level


def unchecked_lines(features: list[str]) -> list[str]:
    return [f"Not checked for leaks, since their times are unknown: {', '.join(features)}."] if features else []


def effect_parts(found: TargetEffect) -> list[Part]:
    def line(name: str, own: Effect) -> list[object]:
        sizes = f"{own.treated_rows:,}", f"{own.control_rows:,}"
        return [name, own.difference, f"{own.low:.4f} to {own.high:.4f}", own.treated, own.control, *sizes]

    groups: dict[str, Effect] = {"all": found.overall}
    groups |= {f"tenth {own.tenth}: {own.lowest_score:.3g} to {own.highest_score:.3g}": own for own in found.by_score}
    groups |= {f"{own.column} = {own.value}": own for own in found.by_segment}
    header = ["group", "difference", "95% interval", "treated", "control", "treated rows", "control rows"]
    return [grid(header, map(line, groups, groups.values()))]
