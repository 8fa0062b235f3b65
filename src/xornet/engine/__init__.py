"""Inference: from a folded graph to programs of kernel calls, and running them."""
