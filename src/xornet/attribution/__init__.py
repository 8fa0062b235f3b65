"""Why a model answers as it does: each column's importance, and its part in one prediction."""
