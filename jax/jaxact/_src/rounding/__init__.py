"""The rounding error of a whole program, by line."""
