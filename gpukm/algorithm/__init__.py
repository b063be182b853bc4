"""How centres move, and every random draw. Knows nothing of where the rows are."""
