"""Pictures of the fused vector, each with the numbers by which to judge it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusion_jax.reports import charts
from fusion_jax.reports.charts import Series
from fusion_jax.reports.markup import Markup, join, tag
from fusion_jax.reports.page import note, panels, score
from fusion_jax.reports.tables import Table

# From low to high, and of falling lightness, so that the order survives printing in grey.
_RAMP = ("#d8c50f", "#5ec962", "#21918c", "#3b528b", "#440154")
_MEASURES = {
    "silhouette": (
        "Silhouette",
        ".2f",
        "is 1 for tight classes far apart, and 0 or less for classes that overlap.",
    ),
    "neighbour_accuracy": (
        "Nearest neighbour, %",
        ".1f",
        "is how often the nearest training row has the same label.",
    ),
    "neighbour_mae": (
        "Nearest neighbour's mae",
        ".3g",
        "is the error of answering with the nearest training row's label.",
    ),
    "k_means": (
        "Silhouette of k-means",
        ".2f",
        "needs no labels. It is the best of 2 to 8 clusters.",
    ),
    "k_means_of_gaussian": (
        "That of one Gaussian",
        ".2f",
        "with the same covariance is what no clustering at all would score.",
    ),
    "dimensions": (
        "Effective dimensions",
        ".1f",
        "is the participation ratio: near 1, the space has collapsed onto a line.",
    ),
}


class Cloud(NamedTuple):
    """Vectors on their first two principal components, which hold `share` of the variance."""

    points: np.ndarray
    share: float


class Game(NamedTuple):
    """Adversarial fusion's two halves in one plane: the first `generated` points, then the real."""

    cloud: Cloud
    generated: int
    # A fresh classifier's accuracy at that, in %.
    told_apart: float


class View(NamedTuple):
    """The fused vectors of the validation rows, at one moment of training."""

    moment: str
    cloud: Cloud
    measures: Mapping[str, float]
    game: Game | None


class LatentSpace(NamedTuple):
    views: Sequence[View]
    # For each row, the name of its class or a number. Translation has neither.
    classes: np.ndarray | None
    values: np.ndarray | None
    # With `fusion.direct` the fused vector is the prediction, so its inputs are shown instead.
    is_direct: bool


def section(space: LatentSpace) -> Markup:
    groups = _groups(space)
    figures = []
    for view in space.views:
        points = view.cloud.points
        series = [key._replace(x=points[rows, 0], y=points[rows, 1]) for key, rows in groups]
        figures.append(_figure(view.moment, series, view.cloud))
    columns = {key: _MEASURES[key] for key in space.views[0].measures}
    rows = [
        [
            x.moment,
            *(f"{x.measures[k]:z{form}}".replace("-", "−") for k, (_, form, _) in columns.items()),
        ]
        for x in space.views
    ]
    opening = f"The fused vectors of {len(space.views[0].cloud.points):,} validation rows, "
    opening += "on their first two principal components. The table measures the whole vectors."
    if space.values is not None:
        opening += " Colours follow the true label, or the first of several."
    if space.is_direct:
        opening += " Where fusion.direct makes them the outputs, the fusion's inputs stand in."
    return join(
        note(opening),
        charts.legend(key for key, _ in groups),
        panels(figures),
        Table(["", *(title for title, _, _ in columns.values())], rows).html(style="wraps"),
        note([tag("i", title), f" {meaning} "] for title, _, meaning in columns.values()),
        note(
            "Training for the task shapes this space under any fusion. To credit the method, "
            "set these figures beside those of concat, over several seeds."
        ),
        _games(space.views),
    )


def _games(views: Sequence[View]) -> Markup | None:
    figures = []
    for moment, game in ((view.moment, view.game) for view in views if view.game):
        generated, real = np.split(game.cloud.points, [game.generated])
        series = [
            Series("generated", generated[:, 0], generated[:, 1], charts.RED, square=True),
            Series("real", real[:, 0], real[:, 1]),
        ]
        title = f"{moment}: {game.told_apart:.0f}% told apart"
        figures.append(_figure(title, series, game.cloud))
    if not figures:
        return None
    remark = (
        "The two halves of the fused vector: what the generator makes of the target modality, and "
        "the other modalities' latent. The figure is the cross-validated accuracy of a fresh "
        "classifier on these rows: about 50% if the two are alike, and 100% if they lie apart."
    )
    heading = tag("h3", "Generated against real")
    return join(heading, note(remark), charts.legend(series), panels(figures))


def _figure(title: str, series: Sequence[Series], cloud: Cloud) -> Markup:
    remark = f"This plane holds {cloud.share:.0%} of the variance."
    return charts.figure(title, charts.scatter(series), remark=remark)


def _groups(space: LatentSpace) -> list[tuple[Series, np.ndarray]]:
    """The look of each group of points, and its rows."""
    if space.classes is not None:
        names, counts = np.unique(space.classes, return_counts=True)
        shown = names[np.sort(np.argsort(-counts, kind="stable")[: len(charts.COLOURS)])]
        groups = [
            (Series(str(name), [], [], charts.COLOURS[at], at % 2 == 1), space.classes == name)
            for at, name in enumerate(shown)
        ]
        if rest := len(names) - len(shown):
            others = Series(f"{rest:,} more", [], [], "#c9cfd6")
            groups.insert(0, (others, ~np.isin(space.classes, shown)))
        return groups
    if (values := space.values) is not None:
        edges = np.quantile(values, np.linspace(0, 1, len(_RAMP) + 1)[1:-1])
        bands = np.searchsorted(edges, values)
        return [
            (Series(_span(values[bands == band]), [], [], _RAMP[band]), bands == band)
            for band in np.unique(bands)
        ]
    return [(Series("", [], []), np.ones(len(space.views[0].cloud.points), bool))]


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(score("mae", x) for x in (values.min(), values.max())))
