"""Users' data: arrays, files and the built-in sets."""
