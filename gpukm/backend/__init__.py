"""How one block of rows is computed. Knows nothing of shards, iterations or estimators."""
