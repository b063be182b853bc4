"""CPU kernels for CSR rows: the dense labels and centres, at a cost that follows the non-zeros."""
