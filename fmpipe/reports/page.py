"""An HTML page of charts and tables that loads nothing from elsewhere."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata, resources

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from fmpipe.reports.parts import Part

_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "date.converter": "concise",
}


_LEAST_DAYS = 3
_PAIRS = matplotlib.color_sequences["tab20"]
COLOURS = [to_hex(colour) for colour in (*_PAIRS[::2], *_PAIRS[1::2])]
"""Twenty colours, the strong ones first."""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    draw: Callable[[Axes], object]
    """It gives each line that the legend should name that name as its `gid`."""


@dataclass(frozen=True)
class Bars:
    """A bar for each name. The browser draws them, so that a long name wraps and is not cut."""

    title: str
    caption: str
    values: dict[str, float]
    notes: dict[str, str]
    """What to say beside some of the names."""


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part] = ()
    figures: Sequence[Chart | Bars] = ()


def page(title: str, verdict: str, sections: Sequence[Section]) -> str:
    source = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    made = f"Made on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC by fmpipe {metadata.version('fmpipe')}."
    shown = [section for section in sections if section.parts or section.figures]
    return template.render(title=title, verdict=verdict, made=made, sections=shown, drawn=_drawn)


def _drawn(chart: Chart) -> tuple[str, dict[str, str]]:
    """Return a chart as SVG, and its lines' colours by name. The page sets that legend below it, where it can wrap."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        figure, text = Figure(figsize=(4.8, 3.2)), io.StringIO()
        chart.draw(axes := figure.add_axes((0.14, 0.15, 0.82, 0.8)))  # a layout engine would draw it twice
        if axes.xaxis.get_converter() and np.ptp(days := axes.dataLim.intervalx) < _LEAST_DAYS:
            axes.set_xlim(days.mean() - _LEAST_DAYS, days.mean() + _LEAST_DAYS)  # or a single day gets years around it
        legend = {name: to_hex(line.get_color()) for line in axes.lines if (name := line.get_gid())}
        for line in axes.lines:
            line.set_gid("")
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return text.getvalue()[text.getvalue().index("<svg") :], legend
