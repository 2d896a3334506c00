"""Figures of explanations.

Each function returns a Matplotlib figure and leaves showing, saving and closing it to the caller.
Names are drawn as they are written, never as mathematics, and fall back on an installed CJK font.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from asgm._explanation import Explanation
from asgm.metrics._checks import Array, batch, check_count, flat, pictures, with_channels

try:
    import matplotlib.pyplot as plt
    from matplotlib import font_manager
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError('asgm.plots needs Matplotlib: pip install "asgm[plots]"') from error

__all__ = ["bars", "disagreement", "maps"]

_RAISES, _LOWERS, _SIZE, _DEVIATION, _INK = "#D6604D", "#4393C3", "#8DA9C4", "#E69F00", "#222222"
_CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Zen Hei"),
    *("PingFang SC", "Hiragino Sans GB", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
)
_LETTERS = 21  # Twenty amino acids and "other".
_LONGEST_NAME = 48


def maps(
    rows: Explanation | Mapping[str, Any],
    inputs: Any = None,
    *,
    index: int | Sequence[int] | None = None,
    titles: Sequence[Any] | None = None,
    percentile: float = 99.5,
    kind: Literal["auto", "image", "sequence"] = "auto",
) -> Figure:
    """Draw attribution maps under their inputs, on one diverging scale centred on zero.

    A pixel's attribution is summed over its channels, and a position's over its letters.

    Args:
        rows: An explanation, or a name and attributions (an explanation or an array) for each row.
            Images are ``(inputs, height, width)`` or ``(inputs, channels, height, width)``, and
            one-hot sequences are ``(inputs, letters, length)``.
        inputs: What was explained. By default, the ``data`` of the first explanation that has it.
        index: Which inputs to draw. By default, the first six images or three sequences.
        titles: A title for each input drawn. By default, its position.
        percentile: The scale ends at this percentile of the absolute values drawn, so that a few
            pixels do not wash out the rest. Arrows on the colour bar show that some lie beyond.
        kind: ``"auto"`` takes ``(inputs, 21, length)`` as sequences, and all else as images.
    """
    named = rows if isinstance(rows, Mapping) else {"attribution": rows}
    if not named:
        raise ValueError("rows is empty. Pass an explanation, or {name: attributions}.")
    if kind not in ("auto", "image", "sequence"):
        raise ValueError(f'kind must be "auto", "image" or "sequence", not {kind!r}.')
    if not 0 < percentile <= 100:
        raise ValueError(f"percentile must be above 0 and at most 100, not {percentile}.")
    if inputs is None:
        held = (row.data for row in named.values() if isinstance(row, Explanation))
        inputs = next((data for data in held if data is not None), None)
    arrays = [pictures(row, f"The row {name!r}") for name, row in named.items()]
    shape = arrays[0].shape
    if kind == "auto":
        kind = "sequence" if _is_sequence(arrays[0]) else "image"
    if inputs is not None:
        inputs = with_channels(pictures(inputs, "inputs"))
    layers = [with_channels(array) for array in arrays]
    sizes = {(len(x), *x.shape[2:]) for x in [*layers, *([] if inputs is None else [inputs])]}
    if len(sizes) > 1:
        raise ValueError(f"The rows and inputs must match in number and size, not {sorted(sizes)}.")

    chosen = _positions(index, shape[0], default=6 if kind == "image" else 3)
    titles = [f"input {i}" for i in chosen] if titles is None else list(titles)
    if len(titles) != len(chosen):
        raise ValueError(f"Pass one title per input drawn: {len(chosen)}, not {len(titles)}.")
    summed = (1,) if kind == "image" else (1, 2)
    values = np.stack([layer[chosen].sum(axis=summed) for layer in layers])
    largest = np.abs(values).max()
    limit = np.percentile(np.abs(values), percentile) or largest or 1.0
    scale = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
    draw = _images if kind == "image" else _sequences
    figure = draw(list(named), values, None if inputs is None else inputs[chosen], titles, scale)
    figure.colorbar(
        scale,
        ax=figure.axes,
        label="attribution",
        extend="both" if largest > limit else "neither",
        shrink=0.85,
        aspect=8 * figure.get_figheight(),
        pad=0.2 / figure.get_figwidth(),
    )
    return figure


def bars(
    explanation: Explanation, index: int | None = None, *, top: int = 12, ax: Axes | None = None
) -> Figure:
    """Draw the features that matter most, with their standard deviation between models as whiskers.

    Args:
        explanation: Without a ``variance``, there are no whiskers.
        index: One input, whose signed attributions are drawn. By default, absolute attributions
            and standard deviations are averaged over all inputs.
        top: How many features to draw.
        ax: Axes to draw on, in place of a new figure.
    """
    names, values, deviation = _per_feature(explanation, index)
    order, ax = _ranked_axes(names, np.abs(values), top, ax)
    values, y = values[order], np.arange(len(order))
    ax.barh(
        y, values, 0.7, color=_SIZE if index is None else np.where(values < 0, _LOWERS, _RAISES)
    )
    label = "mean absolute attribution" if index is None else "attribution"
    label += f" ({explanation.output})"
    if deviation is not None:
        below = np.minimum(deviation[order], values) if index is None else deviation[order]
        ax.errorbar(values, y, xerr=[below, deviation[order]], fmt="none", ecolor=_INK, capsize=2)
        label += "\nwhiskers: one standard deviation between models"
    if index is not None:
        ax.use_sticky_edges = False
        ax.axvline(0, color=_INK, linewidth=0.8)
    ax.set_xlabel(label)
    return _figure_of(ax)


def disagreement(
    explanation: Explanation, index: int | None = None, *, top: int = 12, ax: Axes | None = None
) -> Figure:
    """Draw what the models disagree on: the standard deviation of their attributions.

    A table gets a bar for each of the most disputed features, and a dot for the size of its
    attribution: where the bar passes the dot, even the sign is in doubt. Images and sequences get
    `maps` of the attribution and of its standard deviation, which share a unit and so a scale.
    There, the variances of a pixel's channels or a position's letters are added as if independent.

    Args:
        explanation: One that has a ``variance``.
        index: One input. By default, a table is averaged over all, and `maps` draws the first few.
        top: How many of a table's features to draw.
        ax: Axes to draw a table on, in place of a new figure.
    """
    names, values, deviation = _per_feature(explanation, index)
    if deviation is None or explanation.variance is None:
        raise ValueError(
            "This explanation has no variance between models. "
            "Explain with two or more whole models, or with a fitted Rectifier."
        )
    if explanation.values.ndim > 2:
        if ax is not None:
            raise ValueError("Maps need a figure of their own. Leave out ax.")
        variance = with_channels(explanation.variance).sum(axis=1)
        if _is_sequence(explanation.values):  # maps will add the letters up again.
            deviation = np.sqrt(variance.sum(axis=1, keepdims=True)) / _LETTERS
            deviation = np.broadcast_to(deviation, variance.shape)
        else:
            deviation = np.sqrt(variance)
        return maps({"mean": explanation, "standard\ndeviation": deviation}, index=index)
    order, ax = _ranked_axes(names, deviation, top, ax)
    y = np.arange(len(order))
    ax.barh(y, deviation[order], 0.7, color=_DEVIATION, label="standard deviation between models")
    ax.plot(np.abs(values[order]), y, "o", color=_INK, markersize=4, label="absolute attribution")
    mean = ", mean over inputs" if index is None else ""
    ax.set_xlabel(f"size ({explanation.output}){mean}")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize="small")
    return _figure_of(ax)


def _is_sequence(values: Array) -> bool:
    return values.ndim == 3 and values.shape[1] == _LETTERS != values.shape[2]


def _images(
    names: list[str], values: Array, inputs: Array | None, titles: list[Any], scale: ScalarMappable
) -> Figure:
    """Draw (rows, inputs, height, width) as a grid, one column per input."""
    names = names if inputs is None else ["input", *names]
    size = (1.05 * len(titles) + 2.1, max(1.05 * len(names) + 0.25, 1.8))
    figure, axes = plt.subplots(
        len(names), len(titles), figsize=size, squeeze=False, layout="compressed"
    )
    for ax, value in zip(axes[-len(values) :].flat, np.concatenate(values)):
        ax.imshow(value, norm=scale.norm, cmap=scale.cmap, interpolation="nearest")
    if inputs is not None:
        shown = inputs.transpose(0, 2, 3, 1) if inputs.shape[1] == 3 else inputs.mean(axis=1)
        for ax, image in zip(axes[0], (shown - shown.min()) / (np.ptp(shown) or 1)):
            ax.imshow(image, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set(visible=True, color="0.8")
    text = _plain_text()
    for ax, name in zip(axes[:, 0], names):
        ax.set_ylabel(_short(name), rotation=0, ha="right", va="center", **text)
    for ax, title in zip(axes[0], titles):
        ax.set_title(_short(title), loc="center", fontsize="medium", **text)
    return figure


def _sequences(
    names: list[str], values: Array, inputs: Array | None, titles: list[Any], scale: ScalarMappable
) -> Figure:
    """Draw (rows, inputs, length) as one panel per input, with a strip for each row."""
    height = len(titles) * (0.25 * len(names) + (0.4 if inputs is None else 0.8)) + 0.6
    figure, axes = plt.subplots(
        len(titles), figsize=(8, height), sharex=True, squeeze=False, layout="constrained"
    )
    text, end = _plain_text(), values.shape[2] - 0.5
    for i, ax in enumerate(axes[:, 0]):
        # Cells are drawn one by one: resampling an image would drop narrow peaks.
        edges = np.arange(-0.5, end + 1), np.arange(len(names) + 1) - 0.5
        ax.pcolormesh(*edges, values[:, i], norm=scale.norm, cmap=scale.cmap, snap=False)
        ticks: dict[float, str] = dict(enumerate(map(_short, names)))
        if inputs is not None:
            letter, position = np.nonzero(inputs[i, 0])
            y = 1.6 * letter / inputs.shape[2] - 2.3
            ax.scatter(position, y, s=1.5, color=_INK, marker="s", linewidths=0)
            ticks[-1.5] = "input letters"
        ax.set_yticks(list(ticks), list(ticks.values()), **text)
        ax.set(xlim=(-0.5, end), ylim=(len(names) - 0.5, -0.5 if inputs is None else -2.5))
        ax.set_title(_short(titles[i]), loc="left", fontsize="medium", **text)
        ax.tick_params(axis="y", length=0)
        ax.grid(False)
    axes[-1, 0].set_xlabel("position")
    return figure


def _per_feature(
    explanation: Explanation, index: int | None
) -> tuple[list[str], Array, Array | None]:
    """Return names, attributions and standard deviations, for one input or averaged over all."""
    if not isinstance(explanation, Explanation):
        raise TypeError(f"Pass an asgm.Explanation, not {type(explanation).__name__}.")
    values = flat(batch(explanation, "The explanation"))
    deviation = None if explanation.variance is None else np.sqrt(flat(explanation.variance))
    given = explanation.feature_names
    names = [f"feature {i}" for i in range(values.shape[1])] if given is None else list(given)
    names = [_short(name) for name in names]
    if index is None:
        return (
            names,
            np.abs(values).mean(axis=0),
            None if deviation is None else deviation.mean(axis=0),
        )
    if np.ndim(index):
        raise TypeError(f"index must be the position of one input, not {index!r}.")
    (row,) = _positions(index, len(values), default=1)
    if (data := explanation.data) is not None:
        if isinstance(data, pd.DataFrame):
            cells = data.iloc[[row]].astype(object).to_numpy()[0]
        else:
            cells = np.ravel(data[row])
        names = [f"{name} = {_cell(cell)}" for name, cell in zip(names, cells, strict=True)]
    return names, values[row], None if deviation is None else deviation[row]


def _ranked_axes(names: list[str], size: Array, top: int, ax: Axes | None) -> tuple[Array, Axes]:
    """Choose the largest features, and label axes with them from the top down."""
    check_count(top, "top")
    order = np.argsort(-size, kind="stable")[:top]
    if ax is None:
        width = 5.5 + 0.07 * max(len(names[i]) for i in order)
        _, ax = plt.subplots(figsize=(width, 0.26 * len(order) + 1.1), layout="constrained")
    ax.set_yticks(range(len(order)), [names[i] for i in order], **_plain_text())
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.set_ylabel(f"top {len(order)} of {len(names)}" if len(order) < len(names) else "")
    ax.locator_params(axis="x", nbins=6)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")
    ax.spines[["top", "right"]].set_visible(False)
    return order, ax


def _figure_of(ax: Axes) -> Figure:
    return ax.figure.figure  # A subfigure's own figure is the whole one.


def _positions(index: int | Sequence[int] | None, count: int, default: int) -> Array:
    chosen = np.arange(min(default, count)) if index is None else np.atleast_1d(index)
    whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
    if not whole or chosen.min() < -count or chosen.max() >= count:
        raise ValueError(f"index must pick among the {count} inputs by position, not {index!r}.")
    return chosen % count


def _plain_text() -> dict[str, Any]:
    """Return the text properties that draw a user's words as written."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    families = [*plt.rcParams["font.family"], *(name for name in _CJK_FONTS if name in installed)]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def _short(name: Any) -> str:
    """Cut the middle out of a name that would squeeze the plot away."""
    text, half = str(name).expandtabs(1).replace("\r", ""), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    return _short(value)
