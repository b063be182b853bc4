"""Brute-force float64 answers. Nothing here comes from gpukm."""

from fractions import Fraction

import numpy as np


def squared_lengths(vectors):
    """Column j goes to partial sum j mod 8, and the partial sums are added left to right."""
    columns = np.moveaxis(vectors, -1, 0)
    return sum(sum(column * column for column in columns[lane::8]) for lane in range(8))


def points(X, metric="euclidean"):
    """The rows as the metric sees them. Under "cosine" they have length 1, or stay zero."""
    X = np.asarray(X).astype(np.float64)
    if metric == "euclidean":
        return X
    squared = squared_lengths(X)
    return X * (1 / np.sqrt(np.where(squared >= 1e-300, squared, np.inf)))[:, None]


def squared_distances(X, centers, metric="euclidean"):
    """Shape (n, k). Between unit vectors, this is twice 1 - cosine."""
    rows, centers = np.asfortranarray(points(X, metric)), points(centers)
    squared = np.stack([squared_lengths(rows - center) for center in centers], axis=1)
    if metric == "cosine":
        squared[~rows.any(axis=1)] = 2
    return squared


def distances(X, centers, metric="euclidean"):
    squared = squared_distances(X, centers, metric)
    return np.sqrt(squared) if metric == "euclidean" else squared / 2


def labels(X, centers, metric="euclidean"):
    return squared_distances(X, centers, metric).argmin(axis=1)


def inertia(X, centers, weights=None, metric="euclidean"):
    costs = squared_distances(X, centers, metric).min(axis=1)
    if metric == "cosine":  # a row with no direction costs nothing
        costs = costs / 2 * points(X, metric).any(axis=1)
    return float(np.sum(costs if weights is None else costs * weights))


def mean(rows, weights=None):
    """The exact weighted mean of these rows, rounded once to float64."""
    shares = [Fraction(weight) for weight in (np.ones(len(rows)) if weights is None else weights).tolist()]
    sums = [sum(map(Fraction.__mul__, shares, map(Fraction, column))) for column in points(rows).T.tolist()]
    return np.array([float(total / sum(shares)) for total in sums])


def assert_consistent(model, X, weights=None):
    """`labels_` and `inertia_` belong to the returned centres."""
    centers = model.cluster_centers_
    np.testing.assert_array_equal(model.labels_, labels(X, centers, model.metric))
    np.testing.assert_allclose(model.inertia_, inertia(X, centers, weights, model.metric), rtol=1e-12)
