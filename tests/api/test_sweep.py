import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import make_blobs

import gpukm
from gpukm.api.rows import InputRows

X = make_blobs(700, centers=[[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9], [9, 9, 9]], random_state=0)[0]


def labels_for(result, k, X=X, **parameters):
    return gpukm.KMeans.from_centers(result.centers[k], **parameters).predict(X)


@pytest.mark.heavy
def test_scores_are_scikit_learns(device):
    result = gpukm.sweep(X, [7, 2, 5, 5], tol=0, random_state=0, device=device)
    assert (list(result.ks), result.best_k) == ([2, 5, 7], 5)
    for i, k in enumerate(result.ks):
        labels = labels_for(result, k)
        assert_allclose(result.inertia[i], np.square(X - result.centers[k][labels]).sum())
        assert_allclose(result.silhouette[i], metrics.silhouette_score(X, labels))
        assert_allclose(result.calinski_harabasz[i], metrics.calinski_harabasz_score(X, labels))
        assert_allclose(result.davies_bouldin[i], metrics.davies_bouldin_score(X, labels))


@pytest.mark.usefixtures("array_code")
class TestOnArrayCode:
    def test_on_small_data_each_fit_is_the_one_kmeans_makes(self):
        result = gpukm.sweep(X, [3, 8], n_init=2, random_state=4)
        for k in result.ks:
            model = gpukm.KMeans(k, n_init=2, random_state=4).fit(X)
            assert_array_equal(result.centers[k], model.cluster_centers_)

    def test_on_large_data_every_fit_ends_on_all_rows(self):
        rows = np.random.default_rng(0).normal(size=(60_000, 1))
        rows[:3] = 1e4
        result = gpukm.sweep(rows, [2, 3], tol=0, silhouette_rows=200, random_state=0)
        for k, centers in result.centers.items():
            assert centers.max() == 1e4
            assert_allclose(centers, pd.DataFrame(rows).groupby(labels_for(result, k, rows)).mean())

    def test_the_data_is_opened_once(self, monkeypatch):
        calls, open_rows = [], InputRows.open
        monkeypatch.setattr(InputRows, "open", lambda *args: calls.append(args) or open_rows(*args))
        gpukm.sweep(X, range(2, 6), random_state=0)
        assert len(calls) == 1

    def test_a_sampled_silhouette_is_close_to_the_whole_one(self):
        whole, sampled = (gpukm.sweep(X, [5], silhouette_rows=m, random_state=0) for m in (700, 250))
        assert 0 < abs(sampled.silhouette[0] - whole.silhouette[0]) < 0.03
        assert sampled.davies_bouldin == whole.davies_bouldin

    def test_rows_without_weight_count_for_nothing(self):
        padded, weights = np.vstack([X, X[:50] + 300]), np.repeat([0.001, 0], [700, 50])
        plain, weighted = gpukm.sweep(X, [5]), gpukm.sweep(padded, [5], sample_weight=weights)
        for score in "silhouette", "calinski_harabasz", "davies_bouldin":
            assert_allclose(weighted.table[score], plain.table[score])

    def test_a_weight_counts_like_repeats(self):
        weights = np.random.default_rng(0).integers(1, 4, 700)
        weighted, repeated = (
            gpukm.sweep(X, [5], sample_weight=weights),
            gpukm.sweep(X.repeat(weights, 0), [5]),
        )
        assert_allclose(
            [weighted.inertia, weighted.davies_bouldin], [repeated.inertia, repeated.davies_bouldin]
        )
        assert_allclose(weighted.silhouette, repeated.silhouette, atol=0.01)

    def test_the_cosine_silhouette_uses_cosine_distances(self):
        result = gpukm.sweep(X, [4], metric="cosine", random_state=0)
        labels = labels_for(result, 4, metric="cosine")
        assert_allclose(result.silhouette, metrics.silhouette_score(X, labels, metric="cosine"))
        assert_allclose(
            result.inertia, metrics.pairwise.paired_cosine_distances(X, result.centers[4][labels]).sum()
        )

    @pytest.mark.parametrize(
        "form", [pd.DataFrame, sparse.csr_array, lambda X: [X[:9], X[9:]], lambda X: X + 1e8]
    )
    def test_the_form_of_the_rows_does_not_matter(self, form):
        expected, result = (
            pd.DataFrame(gpukm.sweep(rows, [5], random_state=0).table) for rows in (X, form(X))
        )
        assert_allclose(result, expected, rtol=1e-6)

    @pytest.mark.filterwarnings("error")
    def test_undefined_scores_are_nan_and_never_suggested(self):
        result = gpukm.sweep(np.repeat([[1], [5], [9]], 10, axis=0), range(1, 6), random_state=0)
        assert np.isnan([result.silhouette[0], result.calinski_harabasz[0], result.davies_bouldin[0]]).all()
        assert result.best_k == 3
        assert [line.split()[0] for line in repr(result).splitlines() if "suggested" in line] == ["3"]
        assert np.isnan(gpukm.sweep(np.eye(3), [3]).silhouette).all()

    @pytest.mark.parametrize(
        ("ks", "cause"),
        [([], "ks"), (5, "ks"), (range(1, 10**12), "ks"), ([0], "n_clusters"), ([701], "700")],
    )
    def test_bad_ks_are_refused(self, ks, cause):
        with pytest.raises(ValueError, match=cause):
            gpukm.sweep(X, ks)
