"""What every picture shares."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adamix_ext.errors import printable
from adamix_ext.runs.files import write_atomically


def new_figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(printable(title), parse_math=False)  # it may hold the user's own names
    return figure


def finish_axes(axes: Axes, title: str, x_label: str = "epoch") -> None:
    axes.set(title=title, xlabel=x_label)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False)


def save_figure(path: Path, figure: Figure) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())
