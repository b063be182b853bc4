"""Where the rows are. Knows nothing of iterations or tolerance."""
