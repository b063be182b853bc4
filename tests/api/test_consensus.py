import tracemalloc
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpukm
from gpukm.algorithm.voting import count_votes, match_clusters


def test_clear_groups_get_full_agreement(device):
    X, truth = make_blobs(120, centers=[[0, 0], [50, 0], [0, 50], [50, 50]], random_state=0)
    result = gpukm.consensus(X.astype(np.float32), 4, n_runs=3, refine=0, random_state=0, device=device)
    assert adjusted_rand_score(truth, result.labels) == 1
    assert_array_equal(result.agreement, np.ones(120))
    assert (result.labels.dtype, result.centers.dtype) == (np.int32, np.float32)
    assert_array_equal(gpukm.KMeans.from_centers(result.centers).predict(X), result.labels)


@pytest.mark.usefixtures("array_code")
class TestOnArrayCode:
    def test_a_row_halfway_between_two_groups_is_in_doubt(self):
        X = np.array([-11, -10, -9, 0, 9, 10, 11.0])[:, None]
        result = gpukm.consensus(X, 2, n_runs=40, init="random", random_state=0)
        assert_array_equal(result.agreement < 1, X[:, 0] == 0)
        assert 0.5 <= result.agreement[3] < 0.9

    def test_a_seed_repeats_the_result(self):
        X = np.random.default_rng(0).normal(size=(200, 2))
        first, second = (gpukm.consensus(X, 6, n_runs=5, refine=0, random_state=3) for _ in range(2))
        assert_equal(tuple(first), tuple(second))
        assert first.agreement.min() < 1
        assert_array_equal(first.inertias, np.sort(first.inertias))

    def test_weights_and_metric_reach_the_fits(self):
        weighted = gpukm.consensus([[0], [4], [1000]], 2, sample_weight=[1, 1, 0], random_state=0)
        assert sorted(weighted.centers[:, 0]) == [0, 4]
        labels = gpukm.consensus(
            [[1, 0], [50, 0], [0, 2], [0, 70]], 2, metric="cosine", random_state=0
        ).labels
        assert labels[0] == labels[1] != labels[2] == labels[3]

    @pytest.mark.parametrize("bad", [{"n_runs": 0}, {"init": "best"}, {"n_clusters": 9}, {"metric": "l1"}])
    def test_bad_parameters_are_named(self, bad):
        with pytest.raises(ValueError, match=next(iter(bad))):
            gpukm.consensus(np.eye(4), **{"n_clusters": 2} | bad)


@pytest.mark.parametrize("n_rows", [4, 12, 200])
@pytest.mark.parametrize("seed", range(5))
def test_matching_is_the_best_of_all_renumberings(n_rows, seed):
    rng = np.random.default_rng(seed)
    labels, reference = rng.integers(5, size=(2, n_rows), dtype=np.uint8)
    weights = rng.uniform(size=n_rows)

    def shared(numbering):
        return weights[np.asarray(numbering)[labels] == reference].sum()

    numbering = match_clusters(labels, reference, 5, weights)
    assert sorted(numbering) == list(range(5))
    assert shared(numbering) == pytest.approx(max(map(shared, permutations(range(5)))))


def test_matching_as_many_clusters_as_rows_needs_no_square_array():
    shuffled = np.random.default_rng(0).permutation(5000)
    match_clusters(np.arange(2), np.arange(2), 2, None)  # imports the solver
    tracemalloc.start()
    numbering = match_clusters(np.arange(5000), shuffled, 5000, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(numbering, shuffled)
    assert peak < 5000**2 / 4


@pytest.mark.parametrize("n_runs", [1, 2, 5, 6, 300])
def test_votes_are_counted_and_ties_go_to_the_earliest_run(n_runs):
    ballots = np.random.default_rng(0).integers(4, size=(n_runs, 100), dtype=np.uint8)
    ballots[:, 0] = 3
    expected = [Counter(column).most_common(1)[0] for column in ballots.T]
    assert_array_equal(np.transpose(count_votes(list(ballots))), expected)
