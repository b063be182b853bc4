"""What `sweep` and `consensus` return: tables for a notebook, and the model for a chosen k."""

from xml.etree import ElementTree

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import gpukm
from tests.support.tables import NUMBERS, customers

pytestmark = pytest.mark.usefixtures("array_code")

TABLE = customers().dropna()[NUMBERS]


def cells(result):
    return [[cell.text for cell in row] for row in ElementTree.fromstring(result._repr_html_()).iter("tr")]


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.from_pandas, lambda table: [table[:9], table[9:]], dd.from_pandas]
)
def test_the_chosen_model_refuses_columns_in_another_order(form):
    scores = gpukm.sweep(form(TABLE), [2, 3, 4])
    model = scores.model()
    assert_array_equal(model.cluster_centers_, scores.centers[scores.best_k])
    assert len(set(model.predict(TABLE))) == scores.best_k
    with pytest.raises(ValueError, match="same order"):
        model.predict(TABLE[NUMBERS[::-1]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_the_chosen_model_keeps_the_metric_and_invents_no_names(form):
    X = TABLE.to_numpy()
    scores = gpukm.sweep(form(X), [2, 4], metric="cosine")
    assert -scores.model(4).score(X) == pytest.approx(scores.inertia[1], rel=1e-6)
    with pytest.raises(ValueError, match="one of the sweep's"):
        scores.model(3)


def test_a_sweep_shows_as_a_table():
    scores = gpukm.sweep(TABLE, [2, 3, 4])
    titles, *rows = cells(scores)
    assert titles[:-1] == list(scores.table)
    assert [float(row[1]) for row in rows] == pytest.approx(scores.inertia)
    assert [int(row[0]) for row in rows if row[-1]] == [scores.best_k]


@pytest.mark.filterwarnings("error")
def test_a_consensus_shows_as_a_table():
    vote = gpukm.Consensus(np.array([0, 0, 1]), np.array([1, 0.5, 1]), np.eye(3), np.array([2.0, 3.0]))
    titles, first, second, empty = cells(vote)
    assert titles == ["cluster", "size", "agreement", "unanimous"]
    assert [first, second] == [["0", "2", "75.0%", "50.0%"], ["1", "1", "100.0%", "100.0%"]]
    assert empty[:2] == ["2", "0"]
