"""The kernels of backpropagation, and of the search for a table's thresholds."""
