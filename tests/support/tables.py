"""A table as people have them, and models that take it."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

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
