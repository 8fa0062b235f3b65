"""A model as plain data: layer records, their NumPy specification, folding, and the file."""
