import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpukm
from gpukm import plot
from gpukm.plot.marks import MAX_MARKERS, PALETTE, choose_colors

matplotlib.use("agg")

TABLE = pd.DataFrame({"width": [0, 1, 2, 10, 11, 12.0], "height": [0, 1, 0, 5, 6, 5.0]})
LABELS = np.array([0, 0, 0, 1, 1, 1])
WIDE = np.random.default_rng(0).normal(size=(50, 4)) * [1, 9, 3, 1]


@pytest.fixture(autouse=True)
def close_figures(array_code):
    yield
    plt.close("all")


@pytest.fixture
def history():
    return list(gpukm.steps(TABLE, [[0, 0], [2, 0]]))


def marks(ax, index):
    return np.asarray(ax.collections[index].get_offsets())


def test_rows_are_coloured_by_cluster_on_named_axes():
    model, given = gpukm.KMeans(2, init=TABLE.iloc[[0, 3]]).fit(TABLE), plt.subplots()[1]
    ax = plot.clusters(TABLE, model, ax=given)
    assert ax is given
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")
    assert_array_equal(marks(ax, 0), TABLE)
    assert_array_equal(ax.collections[0].get_facecolors(), PALETTE[LABELS])
    assert_array_equal(marks(ax, 1), model.cluster_centers_)
    assert [text.get_text() for text in ax.texts] == ["0", "1"]


def test_a_pipelines_centres_are_drawn_in_the_units_of_the_rows():
    pipeline = make_pipeline(StandardScaler(), gpukm.KMeans(2, init=[[-1, -1], [1, 1]])).fit(TABLE)
    assert_allclose(marks(plot.clusters(TABLE, pipeline), 1), TABLE.groupby(LABELS).mean())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: [X[:7], X[7:]]])
def test_wide_rows_and_their_centres_share_one_projection(form):
    ax = plot.clusters(form(WIDE), np.arange(50) % 2, WIDE[:2])
    assert_allclose(marks(ax, 0), PCA(2).fit_transform(WIDE), atol=1e-9)
    assert_allclose(marks(ax, 1), marks(ax, 0)[:2])
    assert ax.get_xlabel().startswith("PC1") and "column 1" in ax.get_xlabel()


def test_two_chosen_columns_are_drawn_as_they_are():
    ax = plot.clusters(WIDE, np.zeros(50, int), columns=["d", 0], names="abcd")
    assert_array_equal(marks(ax, 0), WIDE[:, [3, 0]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("d", "a")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(6, 1), (1, 5), (6, 3), (MAX_MARKERS + 1, 2)])
def test_rows_that_are_all_alike_and_unused_labels_are_drawn(shape):
    ax = plot.clusters(np.ones(shape), np.full(shape[0], 12))
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == ["12"]


def test_a_name_is_never_read_as_a_formula():
    ax = plot.clusters(TABLE, LABELS, names=[r"$\nonsense{$", "$ in, $ out"])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture := io.StringIO(), format="svg")
    assert ">$ in, $ out<" in picture.getvalue()


def test_many_rows_become_an_image_that_keeps_a_lone_outlier():
    X = np.random.default_rng(0).uniform(size=(100_000, 2))
    X[-1], labels = (5, 9), np.repeat([0, 1], [99_999, 1])
    (image,) = plot.clusters(X, labels).images
    pixels = np.asarray(image.get_array())
    assert_allclose(image.get_extent(), [0, 5, 0, 9], atol=1e-3)
    assert_allclose([pixels[10, 10, :3], pixels[-1, -1, :3]], PALETTE[:2, :3])
    assert pixels[-1, -1, 3] > 0.5 and pixels[200, 200, 3] == 0


def test_among_a_hundred_clusters_neighbours_differ_in_colour():
    centers = np.random.default_rng(0).uniform(size=(100, 2))
    colors, neighbours = choose_colors(centers.T), KDTree(centers).query(centers, 6)[1][:, 1:]
    assert (colors[neighbours] != colors[:, None]).all()


def test_arrows_lead_from_old_centres_towards_new_ones(history):
    ax = plot.moves(TABLE, history[0], history[1])
    (arrows,) = (mark for mark in ax.collections if isinstance(mark, Quiver))
    assert_array_equal(arrows.get_offsets(), history[0].centers)
    share = np.column_stack([arrows.U, arrows.V]) / (history[1].centers - history[0].centers)
    assert_allclose(share[:, 0], share[:, 1])
    assert ((share >= 0.5) & (share <= 1)).all()


def test_steps_get_a_panel_each_and_a_long_run_keeps_its_ends(history):
    figure = plot.steps(TABLE, iter(history))
    assert_array_equal([marks(ax, 1) for ax in figure.axes], [step.centers for step in history])
    panels = plt.subplots(1, 4)[1]
    plot.steps(TABLE, history * 20, ax=panels)
    titles = [ax.get_title().partition(":")[0] for ax in panels]
    assert (titles[0], titles[-1], len(set(titles))) == ("start", f"step {20 * len(history) - 1}", 4)


def test_the_animation_has_a_frame_for_each_step(history):
    ax = plt.subplots(figsize=(3, 2))[1]
    assert plot.animation(TABLE, history, ax=ax).to_jshtml().count("data:image/png") == len(history)
    assert_array_equal(marks(ax, 1), history[-1].centers)


def test_curves_show_the_scores(history):
    assert list(plot.convergence(history).lines[0].get_ydata()) == [step.inertia for step in history]
    result = gpukm.sweep(TABLE, range(1, 5), random_state=0)
    for ax, scores in zip(plot.sweep(result).axes, list(result.table.values())[1:], strict=True):
        assert_array_equal(ax.lines[0].get_xydata().T, [result.ks, scores])
        assert ax.lines[1].get_xdata()[0] == result.best_k


def test_doubtful_rows_stand_out():
    result = gpukm.consensus(TABLE, 2, n_runs=2)._replace(agreement=np.array([1, 1, 0.3, 1, 1, 1]))
    colors = plot.agreement(TABLE, result).collections[0].get_facecolors()
    assert_array_equal((colors != colors[0]).any(axis=1), result.agreement < 1)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot.clusters(TABLE, LABELS[1:]), "6 rows"),
        (lambda: plot.clusters(TABLE, LABELS, [[0, 0]]), "only 1 centres"),
        (lambda: plot.clusters(TABLE, LABELS, np.eye(3)), "3 columns"),
        (lambda: plot.clusters(TABLE, LABELS, columns=["width", "depth"]), "depth"),
        (lambda: plot.clusters(TABLE * np.nan, LABELS), "NaN"),
        (lambda: plot.steps(TABLE, []), "no steps"),
    ],
)
def test_mistakes_are_named(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()


def test_matplotlib_loads_only_when_asked_for():
    code = "import sys, gpukm; print('matplotlib' in sys.modules, gpukm.plot.clusters.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "clusters"]
