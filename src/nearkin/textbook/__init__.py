"""The readable kd-tree, with its trace."""
