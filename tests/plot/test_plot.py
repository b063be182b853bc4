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
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpukm
from gpukm import plot
from gpukm.plot.colors import NO_CLUSTER, PALETTE, choose_colors
from gpukm.plot.rows import MAX_MARKERS
from tests.support.tables import customers, preparing_pipeline

TABLE = pd.DataFrame({"width": [0, 1, 2, 10, 11, 12.0], "height": [0, 1, 0, 5, 6, 5.0]})
LABELS = np.array([0, 0, 0, 1, 1, 1])
WIDE = np.random.default_rng(0).normal(size=(50, 4)) * [1, 9, 3, 1]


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


def colors_at(ax, places):
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1] / 255
    xs, ys = ax.transData.transform(places).astype(int).T
    return pixels[ys, xs]


def test_many_rows_are_solid_and_a_lone_outlier_shows():
    X = np.random.default_rng(0).uniform(size=(100_000, 2))
    X[-1], labels = (5, 9), np.repeat([0, 1], [99_999, 1])
    ax = plot.clusters(X, labels, [[3, 3], [4, 4]])
    assert sum(len(line.get_xdata()) for line in ax.lines) < len(X) / 10
    *crowded, lone, empty = colors_at(ax, [*(0.1 + 0.8 * X[:200]), (5, 9), (2, 7)])
    assert (np.array(crowded) <= PALETTE[0] + 0.02).all()
    assert_allclose([lone, empty], [PALETTE[1], np.ones(4)], atol=0.02)


@pytest.mark.parametrize(("k", "size"), [(12, (6, 4)), (12, (3, 3)), (60, (6, 4))])
def test_badges_do_not_cover_each_other_and_point_to_their_centres(k, size):
    X = np.vstack([np.random.default_rng(0).normal(size=(k - 2, 2)), [[-20, -20], [20, 20]]])
    ax = plot.clusters(X, np.arange(k))
    ax.figure.set_size_inches(size)
    ax.figure.canvas.draw()
    places = np.array([text.get_position() for text in ax.texts])
    assert pdist(ax.transData.transform(places)).min() * 72 / ax.figure.dpi >= 11.99
    is_moved = (places != X).any(axis=1)
    assert is_moved.any() and not is_moved[-2:].any()
    assert_array_equal(ax.lines[0].get_xydata()[::3], X[is_moved])


@pytest.mark.parametrize("columns", [None, [1]])
def test_one_column_is_a_histogram_stacked_by_cluster(columns):
    values = np.arange(3000) % 250
    X = values[:, None] if columns is None else np.column_stack([-values, values])
    ax = plot.clusters(X, (values >= 100).astype(int), columns=columns)
    heights = [bars.get_data().values - bars.get_data().baseline for bars in ax.patches]
    assert [height.sum() for height in heights] == [1200, 1800]
    assert set(sum(heights)[:-1]) == {36}
    assert [text.get_position() for text in ax.texts] == [(49.5, 0), (174.5, 0)]


def test_a_pipeline_is_drawn_as_its_model_sees_the_table():
    table = customers()
    pipeline = preparing_pipeline(gpukm.KMeans(3)).fit(table)
    ax, pca = plot.clusters(table, pipeline), PCA(2).fit(seen := pipeline[0].transform(table))
    assert_allclose(marks(ax, 0), pca.transform(seen), atol=1e-9)
    assert_allclose(marks(ax, 1), pca.transform(pipeline[-1].cluster_centers_), atol=1e-9)
    assert ax.get_xlabel().endswith(("(led by age)", "(led by income)", "(led by visits)"))

    ax = plot.clusters(table, pipeline, columns=["age", -2])
    assert_array_equal(marks(ax, 0), table[["age", "income"]].dropna())
    assert f"not drawn: {table.income.isna().sum()}" in ax.get_xlabel()


def test_columns_that_the_model_did_not_use_are_ignored():
    model = gpukm.KMeans(2).fit(TABLE)
    for result, table in [(model, TABLE.assign(id=range(6)).iloc[:, ::-1]), (LABELS, TABLE)]:
        table = table.assign(name="x", day=pd.Timestamp(0), hour=pd.Timestamp(0, tz="UTC"))
        assert_array_equal(marks(plot.clusters(table, result), 0), TABLE)


@pytest.mark.parametrize("form", [np.asarray, np.ma.masked_invalid])
@pytest.mark.parametrize("shape", [(50, 1), (50, 2), (50, 4), (MAX_MARKERS + 9, 2)])
def test_rows_that_the_model_skipped_are_counted_and_not_drawn(shape, form):
    X = np.random.default_rng(0).normal(size=shape)
    model = gpukm.KMeans(2, missing="skip").fit(X)
    X[:3, -1] = np.nan
    ax = plot.clusters(form(X), model)
    ax.figure.canvas.draw()
    assert "not drawn: 3)" in ax.get_xlabel()
    assert np.isfinite([text.get_position() for text in ax.texts]).sum() == 4


def test_rows_without_a_cluster_are_black_and_move_no_centre():
    ax = plot.clusters(TABLE, [0, 0, -1, -1, 1, 1])
    assert_array_equal(ax.collections[0].get_facecolors(), PALETTE[[0, 0, NO_CLUSTER, NO_CLUSTER, 1, 1]])
    assert_array_equal(marks(ax, 1), [[0.5, 0.5], [11.5, 5.5]])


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


def test_skipped_rows_have_no_agreement():
    X = np.random.default_rng(0).normal(size=(50, 3))
    X[:3, 2] = np.nan
    result = gpukm.consensus(X, 2, n_runs=2, missing="skip")
    assert "not drawn: 3)" in plot.agreement(X, result).get_xlabel()
    colors = plot.agreement(X, result, columns=[0, 1]).collections[0].get_facecolors()
    assert_array_equal((colors == colors[0]).all(axis=1), result.labels < 0)
    for draw in (plot.clusters, plot.profile, plot.silhouette):
        assert draw(X, result).has_data()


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
        (lambda: plot.clusters(TABLE + np.inf, LABELS), "infinity"),
        (lambda: plot.clusters(TABLE, LABELS - 2), "from -1 up"),
        (lambda: plot.clusters(TABLE.assign(name="x"), LABELS, columns=["name", 0]), "'name' that holds"),
        (lambda: plot.steps(TABLE, []), "no steps"),
    ],
)
def test_mistakes_are_named(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()


def test_matplotlib_loads_only_when_asked_for():
    code = "import sys, gpukm; print('matplotlib' in sys.modules, gpukm.plot.clusters.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "clusters"]
