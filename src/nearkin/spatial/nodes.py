"""A binary kd-tree to look at, with SciPy's names. Searches use another, and never build this."""

from collections.abc import Iterator
from functools import cached_property, partial, total_ordering
from typing import Any

import numpy as np

from nearkin.arrays import Array


class Node:
    """As ``cKDTreeNode``. Its children are made when they are first asked for."""

    def __init__(
        self, data: Array, indices: Array, leafsize: int, level: int = 0, start: int = 0
    ) -> None:
        self._data, self._leafsize, self.indices, self.level = data, leafsize, indices, level
        self.children, self.start_idx, self.end_idx = len(indices), start, start + len(indices)
        self.split_dim, self.split = -1, 0.0
        if (
            self.children > leafsize
            and (spreads := np.ptp(points := self.data_points, axis=0)).any()
        ):
            self.split_dim = int(spreads.argmax())
            values = np.sort(points[:, self.split_dim])
            self.split = float(
                values[max(len(values) // 2, values.searchsorted(values[0], "right"))]
            )

    @property
    def data_points(self) -> Array:
        return self._data[self.indices]

    @cached_property
    def _sides(self) -> tuple[Any, Any]:
        if self.split_dim < 0:
            return None, None
        is_less = self._data[self.indices, self.split_dim] < self.split
        child = partial(Node, self._data, leafsize=self._leafsize, level=self.level + 1)
        lesser = child(self.indices[is_less], start=self.start_idx)
        return lesser, child(self.indices[~is_less], start=lesser.end_idx)

    @property
    def lesser(self) -> Node | None:
        return self._sides[0]

    @property
    def greater(self) -> Node | None:
        return self._sides[1]

    def walk(self) -> Iterator[Node]:
        """This node and all below it, the lesser side first."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += filter(None, node._sides[::-1])


@total_ordering
class AnyNode:
    """As ``KDTree.node``."""

    def __init__(self, node: Any = None) -> None:
        self._node = node

    def __lt__(self, other: Any) -> bool:
        return id(self) < id(other)

    @property
    def children(self) -> int:
        return self._node.children


class LeafNode(AnyNode):
    @property
    def idx(self) -> Array:
        return self._node.indices


class InnerNode(AnyNode):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.split_dim, self.split = node.split_dim, node.split

    @cached_property
    def less(self) -> AnyNode:
        return wrapped_node(self._node.lesser)

    @cached_property
    def greater(self) -> AnyNode:
        return wrapped_node(self._node.greater)


def wrapped_node(node: Node) -> AnyNode:
    return LeafNode(node) if node.split_dim < 0 else InnerNode(node)
