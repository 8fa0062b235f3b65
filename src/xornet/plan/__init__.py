"""From a folded graph to a plan: the typed values and operations that every back end carries out."""
