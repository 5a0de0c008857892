"""Case in, verdict out: comparison, the identity of a failure, repeats and rounding."""
