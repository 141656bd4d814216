"""k-means, and the choice of its k."""
