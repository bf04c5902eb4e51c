"""An HTML page of charts and tables that loads nothing from elsewhere."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fmpipe.reports.views import Grid

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a column may be called "$ spent"
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "date.converter": "concise",
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    draw: Callable[[Axes], object]


def page(title: str, parts: Sequence[str | Grid], charts: Sequence[Chart]) -> str:
    source = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    return template.render(title=title, parts=parts, charts=[(chart, _svg(chart)) for chart in charts])


def _svg(chart: Chart) -> str:
    # The browser sets the text, so glyphs that matplotlib's own font lacks do not matter.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        figure, text = Figure(figsize=(4.8, 3.2), layout="constrained"), io.StringIO()
        chart.draw(axes := figure.subplots())
        if axes.get_legend_handles_labels()[0]:
            axes.legend()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :]
