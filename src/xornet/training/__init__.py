"""Backpropagation for dense networks: epochs, stopping, restarts, diagnosis and recipes."""
