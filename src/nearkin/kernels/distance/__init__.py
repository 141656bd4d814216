"""Each metric's exact function, and quicker lower bounds on it."""
