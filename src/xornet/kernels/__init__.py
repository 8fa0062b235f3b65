"""Compiled kernels. `docs/kernels.md` explains how they are written, built and run."""
