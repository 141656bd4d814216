"""SciPy's and pykdtree's kd-tree, as a thin layer over ``Index``."""

from nearkin.spatial.kdtree import KDTree, cKDTree

__all__ = ["KDTree", "cKDTree"]
