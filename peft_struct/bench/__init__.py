"""Training, prediction and the comparison of methods."""
