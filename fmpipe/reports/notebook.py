"""Results as a notebook shows them."""

from html import escape

from fmpipe.reports import views
from fmpipe.reports.parts import Part, grid
from fmpipe.results import BacktestResult, Result, SplitMetrics


def as_html(result: Result) -> str | None:
    """Return a result's sentences and tables, or its report if that has them. None leaves it to its `repr`."""
    if isinstance(result, BacktestResult) and result.report.exists():
        return framed(result.report.read_text(encoding="utf-8"))
    if isinstance(result, SplitMetrics):
        rows = ([name, value, result.test.get(name, "")] for name, value in result.valid.items())
        return parts_as_html([grid(["metric", "valid", "test"], rows)])
    if views.render.dispatch(type(result)) is views.render.dispatch(Result):
        return None
    return parts_as_html([*views.render(result), *(f"Warning: {text}" for text in views.warnings(result))])


def parts_as_html(parts: list[Part]) -> str:
    def line(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    def block(part: Part) -> str:
        if isinstance(part, str):
            return f"<p>{escape(part)}</p>"
        return f"<table>{line(part.header, 'th')}{''.join(line(row, 'td') for row in part.rows)}</table>"

    return "".join(map(block, parts))


def framed(page: str) -> str:
    """Return a whole page in a frame, so that its styles leave the notebook's alone."""
    style = "width: 100%; height: 48rem; border: 0; background: white"
    return f'<iframe sandbox style="{style}" srcdoc="{escape(page)}"></iframe>'
