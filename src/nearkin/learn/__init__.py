"""scikit-learn estimators: votes, tuning, weighting, editing."""
