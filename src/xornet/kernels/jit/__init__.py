"""The machinery under the kernels: vector values, Numba, the cache, calls and threads."""
