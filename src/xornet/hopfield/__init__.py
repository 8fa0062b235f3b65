"""Hopfield networks, the recurrent relatives: an associative memory, and a solver for short tours."""

from xornet.hopfield.memory import HopfieldMemory
from xornet.hopfield.tours import Tour, solve_tsp
from xornet.hopfield.tsplib import Cities, read_cities

__all__ = ["Cities", "HopfieldMemory", "Tour", "read_cities", "solve_tsp"]
