"""The kd-tree and the ball tree: their layout, building and search."""
