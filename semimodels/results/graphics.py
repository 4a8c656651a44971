"""The drawing behind every `plot_` method. matplotlib is imported only when one is called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array
from semimodels.exceptions import SpecificationError
from semimodels.linalg import root

_INK, _GREY, _FLAG = "#1b4f8a", "0.55", "#b5301c"
_MOST_POINTS = 3_000


def _text(name: Any) -> str:
    return str(name).replace("$", r"\$")


def _axes(count: int, ax: Any) -> tuple[Any, list[Any]]:
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < count:
            raise SpecificationError(
                f"this plot has {count} panels; pass that many axes, or choose one"
            )
        return axes[0].figure, axes
    import matplotlib.pyplot as plt

    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = plt.figure(
        figsize=(6, 4) if count == 1 else (3.8 * columns, 3 * rows), layout="constrained"
    )
    axes = [figure.add_subplot(rows, columns, j + 1) for j in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _log_ticks(axis: Any) -> None:
    from matplotlib import ticker

    decades = np.ptp(np.log10(axis.get_view_interval()))
    steps = range(1, 10) if decades < 0.7 else (1, 2, 5) if decades < 3 else (1,)
    axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())


def _band(ax: Any, frame: pd.DataFrame, reference: float | None) -> None:
    ax.fill_between(frame.index, frame["ci_lower"], frame["ci_upper"], color=_INK, alpha=0.18, lw=0)
    ax.plot(frame.index, frame["estimate"], color=_INK, lw=1.8)
    if reference is not None:
        ax.axhline(reference, color=_GREY, lw=0.8, ls="--", zorder=0)


@dataclass(frozen=True)
class Panel:
    name: str
    frame: pd.DataFrame
    data: Sequence[pd.Index]  # a sample of each index variable
    residuals: Array | None = None
    reference: float | None = None
    log: bool = False


def _curve(ax: Any, panel: Panel) -> None:
    if panel.residuals is not None:
        ax.scatter(panel.data[0], panel.residuals, s=7, color=_GREY, alpha=0.4, lw=0)
    else:
        rug = panel.data[0][:: -(-len(panel.data[0]) // 500)]
        ax.plot(
            rug,
            np.zeros(len(rug)),
            "|",
            color=_GREY,
            alpha=0.5,
            ms=8,
            transform=ax.get_xaxis_transform(),
        )
    _band(ax, panel.frame, panel.reference)
    ax.set(xlabel=_text(panel.data[0].name), ylabel=_text(panel.name))
    scaled = np.log(panel.frame.clip(1e-300, 1e300)) if panel.log else panel.frame
    if panel.residuals is None:  # a band that flares in a sparse tail must not flatten the curve
        reach = 2.5 * (scaled["ci_upper"] - scaled["ci_lower"]).quantile(0.3)
        low = max(scaled["ci_lower"].min(), scaled["estimate"].min() - reach)
        high = min(scaled["ci_upper"].max(), scaled["estimate"].max() + reach)
        limits = np.array([low, high]) + np.array([-0.08, 0.04]) * (high - low)
        if high > low:
            ax.set_ylim(np.exp(limits) if panel.log else limits)
    if panel.log:
        ax.set_yscale("log")
        _log_ticks(ax.yaxis)


def _surface(ax: Any, panel: Panel) -> None:
    table = panel.frame["estimate"].unstack()
    filled = ax.contourf(table.index, table.columns, table.T, levels=12, cmap="viridis")
    ax.scatter(
        *(z[:: -(-len(z) // 600)] for z in panel.data[:2]), s=4, color="white", alpha=0.6, lw=0
    )
    ax.figure.colorbar(filled, ax=ax, label=_text(panel.name))
    ax.set(xlabel=_text(panel.data[0].name), ylabel=_text(panel.data[1].name))


def curves(panels: Sequence[Panel], ax: Any) -> Any:
    figure, axes = _axes(len(panels), ax)
    for each, panel in zip(axes, panels):
        (_curve if len(panel.data) == 1 else _surface)(each, panel)
    return figure


def sensitivity(frames: Mapping[str, pd.DataFrame], chosen: float, ax: Any) -> Any:
    figure, axes = _axes(len(frames), ax)
    for each, (name, frame) in zip(axes, frames.items()):
        _band(each, frame, None)
        each.axvline(chosen, color=_FLAG, lw=1, ls="--", label="bandwidth used")
        each.set(xscale="log", xlabel="bandwidth", ylabel=_text(name))
        _log_ticks(each.xaxis)
    axes[0].legend(frameon=False)
    return figure


def el_profile(
    name: str, values: Array, statistics: Array, cutoff: float, limits: Array, alpha: float, ax: Any
) -> Any:
    figure, (ax, *_) = _axes(1, ax)
    ax.plot(values, statistics, color=_INK, lw=1.8)
    ax.axhline(cutoff, color=_GREY, lw=0.8, ls="--")
    label = f"{100 * (1 - alpha):g}% interval: {limits[0]:.4g} to {limits[1]:.4g}"
    ax.vlines(limits[np.isfinite(limits)], 0, cutoff, color=_FLAG, lw=1, label=label)
    ax.set(xlabel=_text(name), ylabel="\N{MINUS SIGN}2 log R", ylim=(0, None))
    ax.legend(frameon=False, loc="upper center")
    return figure


def el_region(boundary: pd.DataFrame, centre: Array, shape: Array, alpha: float, ax: Any) -> Any:
    figure, (ax, *_) = _axes(1, ax)
    points, angles = (
        boundary.to_numpy()[np.arange(-1, len(boundary))],
        np.linspace(0, 2 * np.pi, 200),
    )
    ax.fill(*points.T, color=_INK, alpha=0.18, lw=0)
    ax.plot(*points.T, color=_INK, lw=1.8, label=f"{100 * (1 - alpha):g}% EL region")
    ellipse = centre[:, None] + root(shape) @ np.array([np.cos(angles), np.sin(angles)])
    ax.plot(*ellipse, color=_GREY, lw=1, ls="--", label="Wald ellipse")
    ax.plot(*centre, "o", color=_INK, ms=4)
    ax.set(xlabel=_text(boundary.columns[0]), ylabel=_text(boundary.columns[1]))
    ax.margins(0.12)
    ax.legend(frameon=False, ncols=2, loc="upper center")
    return figure


def _shown(size: Array, labels: int) -> tuple[Array, Array]:
    """The rows to draw (the largest, and a sample of the rest) and those to label."""
    size, half = np.nan_to_num(size), _MOST_POINTS // 2
    top = np.argpartition(-size, half)[:half] if len(size) > _MOST_POINTS else np.arange(len(size))
    top = top[np.argsort(-size[top])]
    return np.union1d(top, np.arange(0, len(size), -(-len(size) // half))), top[:labels]


def _annotate(ax: Any, x: Array, y: Array, names: pd.Index) -> None:
    """Label points, raising a label until it is clear of the earlier ones."""
    placed: list[Array] = []
    size = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    for name, *point in zip(names, x, y):
        at, lifts = point / size, 0
        while any((np.abs(at - other) < [0.06, 0.035]).all() for other in placed):
            at, lifts = at + [0, 0.036], lifts + 1
        placed.append(at)
        ax.annotate(
            _text(name),
            point,
            xytext=(4, 3 + 9 * lifts),
            textcoords="offset points",
            fontsize=8,
            color=_FLAG,
        )


def index_plot(
    values: Array, index: pd.Index, name: str, threshold: float | None, labels: int, ax: Any
) -> Any:
    figure, (ax, *_) = _axes(1, ax)
    size = np.abs(values)
    threshold = np.nanmean(size) + 3 * np.nanstd(size) if threshold is None else threshold
    rows, top = _shown(size, labels)
    flagged = top[size[top] > threshold]
    ax.vlines(rows, 0, values[rows], color=_INK, lw=0.6, alpha=0.7)
    ax.plot(flagged, values[flagged], "o", color=_FLAG, ms=4)
    for sign in (1, -1)[: 1 + (np.nanmin(values) < 0)]:
        ax.axhline(sign * threshold, color=_GREY, lw=0.8, ls="--")
    _annotate(ax, flagged, values[flagged], index[flagged])
    ax.set(xlabel="row position", ylabel=_text(name))
    return figure


def leverage_plot(
    hat: Array, resid: Array, distance: Array, index: pd.Index, labels: int, ax: Any
) -> Any:
    figure, (ax, *_) = _axes(1, ax)
    rows, top = _shown(distance, labels)
    sizes = 6 + 200 * np.nan_to_num(distance[rows] / np.nanmax(distance))
    ax.scatter(hat[rows], resid[rows], s=sizes, color=_INK, alpha=0.35, lw=0)
    ax.axhline(0, color=_GREY, lw=0.8, ls="--")
    _annotate(ax, hat[top], resid[top], index[top])
    ax.set(xlabel="leverage", ylabel="studentised residual")
    return figure
