"""The kernels that run a finished model."""
