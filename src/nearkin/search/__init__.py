"""Index and the tree classes: input checks, metric names, choice of engine, threads."""
