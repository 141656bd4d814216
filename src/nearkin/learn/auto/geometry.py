"""Where encoded rows lie: a scaling, then weights or a linear map, then any text beside them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from nearkin.arrays import Array, Matrix
from nearkin.learn.auto.features import FLAG, Encoded
from nearkin.learn.auto.scaling import Scaling
from nearkin.learn.metric_learning import mapped


def _spread(vectors: Array) -> float:
    """The root mean square of centred vectors' numbers, whatever the order of the rows."""
    unit = np.abs(vectors).max() or 1.0  # keeps the squares in range
    return float(np.sqrt(np.sort(((vectors / unit) ** 2).mean(axis=1)).mean()) * unit) or 1.0


@dataclass(frozen=True)
class Geometry:
    scaling: Scaling
    metric: str
    flag_size: float  # of a category's 1, beside the scaled numbers
    projection: Array | None = None
    text_weight: float = 0.0
    vector_factors: tuple[float, ...] = ()  # one for all of a vector's numbers
    effect_weight: float = 0.0  # of each column's effect on the target, as a coordinate more

    @classmethod
    def fit(cls, scale: str, metric: str, encoded: Encoded) -> Geometry:
        flag_size = {"arctan": 0.45, "minmax": 0.5}.get(scale, 1.0)
        factors = [1.0 if scale == "none" else flag_size / _spread(one) for one in encoded.vectors]
        return cls(
            Scaling.fit(scale, encoded.numbers), metric, flag_size, vector_factors=tuple(factors)
        )

    def dense(self, encoded: Encoded) -> Array:
        points = self.scaling(encoded.numbers)
        if encoded.width > points.shape[1]:
            vectors = map(np.multiply, encoded.vectors, self.vector_factors, strict=True)
            points = np.hstack([points, encoded.flags * (self.flag_size / FLAG), *vectors])
        if not points.shape[1]:
            return np.zeros((len(points), 1))
        points = points if self.projection is None else mapped(points, self.projection)
        if self.effect_weight:
            return np.hstack([points, encoded.effects * self.effect_weight])
        return points

    def points(self, encoded: Encoded) -> Matrix:
        if not self.text_weight:
            return self.dense(encoded)
        return sparse.hstack(
            [sparse.csr_array(self.dense(encoded)), encoded.words * self.text_weight], format="csr"
        )

    def with_text(self, weight: float, metric: str) -> Geometry:
        return replace(self, text_weight=weight, metric=metric)
