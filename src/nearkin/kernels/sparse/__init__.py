"""Distances between sparse rows, and the inverted index."""
