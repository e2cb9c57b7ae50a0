"""Pictures for the pages. They leave pyplot's global state alone."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from kmmd.evidence.report.pages import Picture

COLOURS = [colour for name, colour in TABLEAU_COLORS.items() if name != "tab:gray"]
GREY = "#b5b9c2"
MEASURES = {"accuracy": "accuracy", "auc": "AUC", "recall": "recall", "r2": "R²"}
MEASURES |= {"precision": "precision", "flagged": "share flagged"}


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def picture(figure: Figure, caption: str, legend: Sequence[tuple[str, str]] = ()) -> Picture:
    return Picture(base64.b64encode(png(figure)).decode(), caption, legend)


def _palette(names: Sequence[Any]) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """A colour for each group, and the legend. That goes into the page, where names stay text."""
    legend = [(str(name), colour) for name, colour in zip(names, COLOURS, strict=False)]
    rest = len(names) - len(legend)
    return np.array(COLOURS + [GREY] * rest), legend + [(f"{rest} others", GREY)] * (rest > 0)


def _plane(size: tuple[float, float]) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="first principal component", ylabel="second principal component")
    return figure, axes


def groups(points: np.ndarray, ids: np.ndarray, names: Sequence[Any], caption: str = "") -> Picture:
    figure, axes = _plane((5.1, 4.2))
    colours, legend = _palette(names)
    order = np.random.default_rng(0).permutation(len(ids))  # or the last group hides the others
    axes.scatter(*points[order].T, c=colours[ids[order]], s=9, alpha=0.65, linewidths=0)
    return picture(figure, caption or "Rows by group", legend)


def thumbnails(
    points: np.ndarray,
    images: np.ndarray,
    tags: Sequence[str],
    ids: np.ndarray,
    names: Sequence[str],
    caption: str,
) -> Picture:
    """Each image at its point, framed in its group's colour and tagged."""
    figure, axes = _plane((10.5, 8))
    colours, legend = _palette(names)
    axes.scatter(*points.T, s=0)
    for point, image, tag, colour in zip(points, images, tags, colours[ids], strict=True):
        box = OffsetImage(image, zoom=20 / len(image), cmap="gray")
        axes.add_artist(AnnotationBbox(box, point, pad=0.05, bboxprops={"ec": colour, "lw": 1.5}))
        axes.annotate(tag, point, (10, 3), textcoords="offset points", fontsize=7, zorder=4)
    return picture(figure, caption, legend)


def curves(
    panels: Mapping[str, Mapping[str, Sequence[float]]], xlabel: str, caption: str, step: int = 1
) -> Picture:
    """One panel for each quantity, with a line for each method."""
    figure = Figure(figsize=(3.5 * len(panels), 3), layout="constrained")
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    colours, legend = _palette(names)
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, lines) in zip(row, panels.items(), strict=True):
        for name, values in lines.items():
            style = {"color": colours[names.index(name)], "marker": "." if len(values) < 5 else ""}
            axes.plot(step * np.arange(1, len(values) + 1), values, **style)
        axes.set(title=title, xlabel=xlabel)
        axes.grid(alpha=0.3)
    return picture(figure, caption, legend)


def grid(images: np.ndarray, columns: int, caption: str, *, signed: bool = False) -> Picture:
    """Images from 0 to 1 side by side; or with `signed`, weights, each scaled to its own range."""
    if signed:
        images = 0.5 + images / (2 * np.abs(images).max(axis=(1, 2), keepdims=True) + 1e-12)
    padding = [(0, -len(images) % columns), (0, 1), (0, 1)]
    cells = np.pad(images, padding, constant_values=1)
    sheet = np.vstack([np.hstack(row) for row in cells.reshape(-1, columns, *cells.shape[1:])])
    width = 0.33 * columns if columns <= 10 else 0.5 * columns
    figure = Figure(figsize=(width, width * sheet.shape[0] / sheet.shape[1]))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(sheet, cmap="gray", vmin=0, vmax=1)
    axes.set_axis_off()
    return picture(figure, caption)


def intervals(entries: Sequence[Sequence[float]], xlabel: str, caption: str) -> Picture:
    """A dot and a bar for each `(value, low, high)`, from the top. The page names them."""
    values, lows, highs = np.array(entries, float).T
    figure = Figure(figsize=(3.6, 0.75 + 0.3 * len(values)), layout="constrained")
    axes, places = figure.subplots(), np.arange(1, len(values) + 1)
    axes.hlines(places, lows, highs, color=COLOURS[0])
    axes.plot(values, places, "o", color=COLOURS[0])
    limits = (-0.02 * highs.max(), max(1.05 * highs.max(), 0.1))
    axes.set(xlabel=xlabel, xlim=limits, ylim=(len(values) + 0.5, 0.5), yticks=places)
    axes.grid(alpha=0.3)
    return picture(figure, caption)


def shares(
    panels: Mapping[str, tuple[str, Sequence[Any], Mapping[Any, np.ndarray]]], caption: str
) -> Picture:
    """For each title: what the levels are, their names, and each group's share of each."""
    figure = Figure(figsize=(10.4, 3.6), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, (what, levels, by_group)) in zip(row, panels.items(), strict=True):
        names, places = list(by_group)[: len(COLOURS)], np.arange(len(levels))
        for index, name in enumerate(names):
            offset, width = 0.8 * ((index + 0.5) / len(names) - 0.5), 0.8 / len(names)
            axes.bar(places + offset, 100 * by_group[name], width, color=COLOURS[index])
        every, labels = -(-len(levels) // 16), [str(level)[:18] for level in levels]
        is_crowded = len(labels[::every]) * max(map(len, labels)) > 50
        slant = {"rotation": 40, "ha": "right"} if is_crowded else {}
        axes.set_xticks(places[::every], labels[::every], parse_math=False, fontsize=9, **slant)
        axes.set_xlabel(what[:60], parse_math=False)
        axes.set_title(title)
        axes.grid(alpha=0.3, axis="y")
    row[0].set_ylabel("% of the group")
    if len(by_group) > len(names):
        caption += f" The {len(names)} largest groups are shown."
    return picture(figure, caption, _palette(names)[1])


def cost_curve(table: Any, measure: str, baseline: float | None = None) -> Figure:
    """The table of `kmmd.trade_off`, with a line for the score of boosted trees if it is known."""
    figure, table = Figure(figsize=(5.8, 3.8), layout="constrained"), table.sort_values("max_leak")
    axes = figure.subplots()
    axes.plot(table["leak"], table["score"], "o-", color=COLOURS[0], label="leak", clip_on=False)
    axes.hlines(table["score"], table["leak"], table["certified_leak"], COLOURS[0], alpha=0.35)
    axes.plot(
        table["certified_leak"], table["score"], "|", color=COLOURS[0], label="certified leak"
    )
    for row in table.itertuples():
        axes.annotate(
            f"{row.max_leak:g}",
            (row.leak, row.score),
            (-4, 6),
            textcoords="offset points",
            ha="center",
            fontsize=8,
        )
    if baseline is not None:
        axes.axhline(baseline, color=GREY, linestyle="--", label="boosted trees, columns dropped")
    axes.set(
        xlabel="leak, with each point's target above it", ylabel=MEASURES[measure], xlim=(0, None)
    )
    axes.margins(y=0.1)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def trade_off(
    bias: Sequence[float], score: Sequence[float], best: int, xlabel: str, ylabel: str
) -> Figure:
    """A search's trials, with the chosen one ringed."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(bias, score, color=COLOURS[0], label="trials")
    ring = {"s": 180, "facecolors": "none", "edgecolors": COLOURS[3], "linewidths": 2}
    axes.scatter(bias[best], score[best], label="chosen", **ring)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.3)
    axes.legend(markerscale=0.7)
    return figure
