import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from reports import pages
from sklearn.metrics import silhouette_score

from fusion_jax.reports import answers, charts, latent_plots
from fusion_jax.reports.markup import tag
from fusion_jax.reports.page import page
from fusion_jax.reports.tables import Table
from fusion_jax.studies import clustering


@pytest.fixture
def shown(tmp_path):
    def read(content):
        (tmp_path / "page.html").write_text(page("title", "answer", content), "utf-8")
        return pages.read(tmp_path / "page.html")

    return read


def test_only_what_tag_made_is_markup():
    assert tag("p", "<b>", tag("i", "&"), title='"<') == (
        '<p title="&quot;&lt;">&lt;b&gt;<i>&amp;</i></p>'
    )
    assert tag("p", tag("i") + "<b>") == "<p>&lt;i&gt;&lt;/i&gt;&lt;b&gt;</p>"


def test_figures_are_aligned_right_and_prose_wraps():
    table = Table("abcd", [["1", "+0.3 (−2.9 to 3.5)", "3 cats", "word " * 9], ["2", "", "", ""]])
    assert table.latex().startswith(r"\begin{tabular}{lrlp{6cm}}")


@hypothesis.given(strategies.lists(strategies.floats(width=32), max_size=3))
@hypothesis.example([5.0])
@hypothesis.example([1000.001, 1000.002])
def test_an_axis_holds_any_values_and_its_labels_are_true(values):
    axis = charts.Axis.around([values])
    assert all(axis.low <= x <= axis.high for x in values if np.isfinite(x))
    assert 2 <= len(axis.ticks()) <= 7
    for value, label in axis.ticks():
        number = float(label.replace("−", "-").replace("k", "e3").replace("M", "e6"))
        assert number == pytest.approx(value, rel=0, abs=(axis.high - axis.low) / 1000)


def test_a_long_curve_is_thinned_but_keeps_its_spike_and_its_ends(shown):
    values = np.zeros(5000)
    values[1234] = 1
    (points,) = pages.marks(shown(charts.lines([charts.Series("", np.arange(5000), values)])))
    assert len(points) < 400
    assert len({y for _, y in points}) == 2
    assert (points[0][0], points[-1][0]) == (42, 320)


def test_many_classes_get_lists_of_the_worst_and_a_short_legend(shown):
    matrix, names = 5 * np.eye(2000, dtype=int), [f"class {at}" for at in range(2000)]
    matrix[7, 1500], matrix[3, 4], matrix[9, 9] = 15, 1, 0
    found = pages.figures(shown(answers.confusion(matrix.tolist(), names)))
    assert pages.rows(found["The commonest mistakes"])[1:] == [
        ["class 7", "class 1500", "15", "75%"],
        ["class 3", "class 4", "1", "17%"],
    ]
    assert pages.rows(found["The hardest classes"])[1] == ["class 7", "20", "25%"]
    cloud = latent_plots.Cloud(np.zeros((50, 2)), 1.0)
    view = latent_plots.View("After", cloud, {"silhouette": 0.0}, None)
    space = shown(
        latent_plots.section(latent_plots.LatentSpace([view], np.array(names[:50]), None, False))
    )
    assert "40 more" in pages.text(space)
    assert sum(map(len, pages.marks(space))) == 50


def test_the_silhouette_is_scikit_learns():
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(3, size=60), 9)
    vectors = rng.normal(size=(61, 5)) + labels[:, None] + 1e6
    found = clustering.silhouette(clustering.distances(vectors, vectors), labels)
    assert found == pytest.approx(silhouette_score(vectors - 1e6, labels), abs=1e-6)


def test_clusters_stand_out_from_a_gaussian_and_a_long_cloud_does_not():
    rng = np.random.default_rng(0)
    long = rng.normal(size=(300, 8)) * [20, *[1] * 7]
    blobs = rng.normal(size=(300, 8)) + 12 * np.eye(8)[rng.integers(4, size=300)]

    def excess(vectors):
        components = clustering.principal_components(vectors)
        clouds = components, clustering.gaussian_like(components)
        return np.subtract(*map(clustering.k_means_silhouette, clouds))

    assert abs(excess(long)) < 0.08
    assert excess(blobs) > 0.3
    assert excess(np.ones((5, 1))) == 0
    assert clustering.effective_dimensions(clustering.principal_components(long)) < 1.1


@pytest.mark.parametrize(
    ("scale", "shift", "size", "low", "high"),
    [(1, 0, 200, 42, 58), (1, 0, 40, 40, 60), (1, 1, 200, 99, 100), (0.05, 0, 200, 95, 100)],
)
def test_sets_are_told_apart_only_if_they_differ(scale, shift, size, low, high):
    real, other = np.random.default_rng(0).normal(size=(2, 200, 64))
    rows = np.concatenate([np.arange(size), np.arange(200)])
    assert low <= clustering.told_apart(scale * other[:size] + shift, real, rows) <= high
    assert clustering.told_apart(real, real, np.tile(np.arange(200), 2)) == pytest.approx(50)
