"""A textbook tree as a graph."""

from typing import Any

import graphviz

from nearkin.plot.style import GREEN, GREY, SKY
from nearkin.textbook.tree import NO_NODE, TextbookKDTree, point_text

_MAX_LEVELS = 7


class _Graph(graphviz.Digraph):
    def _run(self, method: str, *args: Any, **options: Any) -> Any:
        try:
            return getattr(super(), method)(*args, **options)
        except graphviz.ExecutableNotFound:
            raise RuntimeError(
                "drawing a graph needs Graphviz's `dot` program: install it with `apt install "
                "graphviz`, `brew install graphviz` or `winget install graphviz`. `.source` "
                "gives the DOT text without it"
            ) from None

    def render(self, *args: Any, **options: Any) -> Any:
        return self._run("render", *args, **options)

    def pipe(self, *args: Any, **options: Any) -> Any:
        return self._run("pipe", *args, **options)


def tree_graph(
    tree: TextbookKDTree, query: Any = None, k: int = 1, names: Any = None
) -> graphviz.Digraph:
    """The top seven levels of a tree, with ``names`` for its axes if given.

    With a query, the nodes that its search visits are blue, and its neighbours green.
    """
    search = None if query is None else tree.nearest(query, k)
    fills = (
        {step.node: SKY for step in search.steps} | dict.fromkeys(search.indices.tolist(), GREEN)
        if search
        else {}
    )
    graph = _Graph(
        node_attr={
            "shape": "box",
            "style": "rounded,filled",
            "fillcolor": "white",
            "fontname": "Helvetica",
        }
    )
    graph.attr(ordering="out")
    level = [tree.root]
    for depth in range(_MAX_LEVELS):
        for node in level:
            axis = tree.axes[node]
            name = graphviz.escape(str(tree.axis_name(axis) if names is None else names[axis]))
            split = f"\\nsplits {name}" if tree.children(node) else ""
            label = f"{node}: {point_text(tree.points[node])}{split}"
            graph.node(str(node), graphviz.nohtml(label), fillcolor=fills.get(node, "white"))
            for child, side in ((tree.left[node], "≤"), (tree.right[node], "≥")):
                if child != NO_NODE:
                    if depth == _MAX_LEVELS - 1:
                        graph.node(str(child), "…", color=GREY)
                    graph.edge(str(node), str(child), f" {side} {tree.points[node, axis]:g}")
        level = [child for node in level for child in tree.children(node)]
    return graph


def tree_dot(tree: TextbookKDTree, query: Any = None, k: int = 1, names: Any = None) -> str:
    """``tree_graph`` as DOT text."""
    return tree_graph(tree, query, k, names).source
