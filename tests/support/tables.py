"""A table as people have them, and models that take it."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpukm import KMeans

NUMBERS = ["age", "income", "visits"]


def customers(seed=0):
    """Three distinct groups, with a column of text and some unknown incomes."""
    rng = np.random.default_rng(seed)
    groups = np.array([[25, 20_000, 30], [45, 90_000, 10], [70, 40_000, 3]])
    table = pd.DataFrame(
        groups[np.arange(120) % 3] + rng.normal(size=(120, 3)) * [2, 3000, 1], columns=NUMBERS
    )
    table.insert(0, "name", [f"customer {i}" for i in range(120)])
    table.loc[::17, "income"] = np.nan
    return table


def preparing_pipeline(model):
    preparation = make_pipeline(SimpleImputer(), StandardScaler())
    return make_pipeline(make_column_transformer((preparation, NUMBERS)), model)


class SkippingKMeans(KMeans):
    """Gives rows with NaN or masked cells the label -1."""

    def nearest(self, X, n=1):
        X = np.ma.filled(X, np.nan)
        labels, distances = super().nearest(np.nan_to_num(X), n)
        is_missing = np.isnan(X).any(axis=1)
        labels[is_missing], distances[is_missing] = -1, np.nan
        return labels, distances

    def predict(self, X):
        return self.nearest(X)[0][:, 0]
