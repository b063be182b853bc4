"""The mathematics that every backend shares: exact distances, exact sums, error bounds and metrics."""
