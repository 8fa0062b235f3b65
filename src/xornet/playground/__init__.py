"""`xornet play`: the page only draws, and the real trainer computes."""
