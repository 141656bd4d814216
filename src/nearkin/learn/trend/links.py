"""How a sum of effects becomes an expected target. Arrays have the outputs as their last axis."""

import numpy as np

from nearkin.arrays import Array

_LEAST_CURVATURE = 1e-4


class Link:
    """Effects add up to the amount."""

    name = "identity"

    def means(self, scores: Array) -> Array:
        return scores

    def curvatures(self, means: Array) -> Array:
        """The second derivative of the loss in each score."""
        return np.ones_like(means)

    def loss(self, scores: Array, targets: Array) -> float:
        return float(((scores - targets) ** 2).sum() / 2)

    def values(self, scores: Array) -> Array:
        """The means, with a column for every class."""
        return self.means(scores)

    def slopes(self, scores: Array, chosen: Array) -> Array:
        """How the ``chosen`` column of ``values`` changes with each score."""
        return np.ones_like(scores)


class Log(Link):
    """Effects multiply, as they do in prices and counts. The loss is Poisson's."""

    name = "log"

    def means(self, scores: Array) -> Array:
        return np.exp(np.minimum(scores, 30))

    def curvatures(self, means: Array) -> Array:
        return np.maximum(means, _LEAST_CURVATURE)

    def loss(self, scores: Array, targets: Array) -> float:
        return float((np.exp(np.minimum(scores, 300)) - targets * scores).sum())

    def slopes(self, scores: Array, chosen: Array) -> Array:
        return self.means(scores)


class Logit(Link):
    """Effects add up to log odds. Two classes have one score, the second's."""

    name = "logit"

    def values(self, scores: Array) -> Array:
        if scores.shape[-1] == 1:
            second = 0.5 + 0.5 * np.tanh(scores / 2)
            return np.concatenate([1 - second, second], axis=-1)
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def means(self, scores: Array) -> Array:
        return self.values(scores)[..., -scores.shape[-1] :]

    def curvatures(self, means: Array) -> Array:
        return np.maximum(means * (1 - means), _LEAST_CURVATURE)

    def loss(self, scores: Array, targets: Array) -> float:
        if scores.shape[-1] == 1:
            return float((np.logaddexp(0, scores) - targets * scores).sum())
        return float(-np.log((self.values(scores) * targets).sum(axis=-1) + 1e-300).sum())

    def slopes(self, scores: Array, chosen: Array) -> Array:
        values = self.values(scores)
        is_chosen = np.arange(values.shape[-1]) == chosen[..., None]
        own = (values * is_chosen).sum(axis=-1, keepdims=True)
        return (own * (is_chosen - values))[..., -scores.shape[-1] :]


LINKS = {link.name: link for link in (Link(), Log(), Logit())}
