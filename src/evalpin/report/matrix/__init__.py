"""The cells of a matrix, or the variants of a run, side by side."""
