"""The kNN that tunes itself."""
