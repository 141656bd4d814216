"""Figures of trees, searches, models and clusters. They need the ``plot`` extra.

Each takes ``ax=None`` and returns the axes, except the graph and the animation. None calls ``show``
or changes Matplotlib's global style.
"""

from nearkin.extras import require

require("plot", "matplotlib", "graphviz", "jinja2")

from nearkin.plot.charts import (
    cluster_scores,
    confusion,
    error_by_k,
    feature_weights,
    precision_and_recall,
    predicted_and_actual,
)
from nearkin.plot.graph import tree_dot, tree_graph
from nearkin.plot.points import clusters, decision_regions, neighbors, samples
from nearkin.plot.trees import cells, partition, search_animation

__all__ = [
    "cells",
    "cluster_scores",
    "clusters",
    "confusion",
    "decision_regions",
    "error_by_k",
    "feature_weights",
    "neighbors",
    "partition",
    "precision_and_recall",
    "predicted_and_actual",
    "samples",
    "search_animation",
    "tree_dot",
    "tree_graph",
]
