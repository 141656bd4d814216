"""Votes, and the inner loops of learning."""
