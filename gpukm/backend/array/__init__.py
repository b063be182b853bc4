"""The array code, which NumPy and CuPy run unchanged. It is the specification of every other backend."""
