"""Making an Auto estimator's choices: the geometry, the vote, and whether to adjust neighbours."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.learn.auto import blending
from nearkin.learn.auto.adjusting import Blend, Sharpening
from nearkin.learn.auto.blending import Blended, Blender
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.judging import Judge, Vote, smoothed
from nearkin.learn.auto.ties import Rings
from nearkin.learn.auto.tuning import Tuner
from nearkin.learn.auto.voting import Outcome, Voters, answered

# Where neighbours take less than this off the trend's loss, a better geometry would gain little.
_MIN_GAIN_FOR_TUNING = 0.025
_DOUBT = 0.03


class Choice(NamedTuple):
    loss: float
    geometry: Geometry
    settings: dict[str, Any]
    blend: Blend | None = None
    sharpening: Sharpening | None = None


class Weighting(NamedTuple):
    """One way to weigh the classes."""

    settings: dict[str, Any]
    tuner: Tuner
    voters: Voters


@dataclass(frozen=True)
class Chooser:
    """The first weighting chooses the geometry. All rows are in the tuners' order."""

    weightings: list[Weighting]
    y: Array
    scoring: Any  # a scorer or its name, or None for the judges' own losses
    is_free: bool  # to adjust and to sharpen

    @property
    def _tuner(self) -> Tuner:
        return self.weightings[0].tuner

    @property
    def _unit(self) -> float:
        """Amounts were scaled for tuning."""
        return 1.0 if self._tuner.class_weights is not None else np.abs(self.y).max() or 1.0

    def _scored(
        self, geometry: Geometry, judge: Judge, voters: Voters, outcomes: list[Outcome]
    ) -> Array:
        from sklearn.metrics import get_scorer

        queries, scorer = (
            geometry.points(self._tuner.encoded.take(judge.anchors)),
            get_scorer(self.scoring),
        )
        with warnings.catch_warnings(action="ignore"):  # as for a class that is never predicted
            scores = [
                scorer(answered(queries, outcome, voters.classes), queries, self.y[judge.anchors])
                for outcome in outcomes
            ]
        if np.isnan(scores).all():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every choice")
        return -np.nan_to_num(scores, nan=-1e300)

    def _losses(
        self, geometry: Geometry, voters: Voters, judge: Judge, found: Rings, votes: list[Vote]
    ) -> Array:
        if self.scoring is None:
            return judge.losses(found, votes)
        found = found._replace(votes=found.votes._replace(shares=found.votes.shares * self._unit))
        outcomes = [voters.outcome(found, found.ballots(*one)) for one in votes]
        return self._scored(geometry, judge, voters, outcomes)

    def _search(self, geometry: Geometry, judge: Judge, votes: list[Vote]) -> Rings:
        tuner = self._tuner
        return tuner.search(
            geometry.points(tuner.encoded), geometry.metric, judge.anchors, votes, tuner.n_jobs
        )

    def _plain(self, geometry: Geometry, judge: Judge, found: Rings) -> Choice:
        votes = self._tuner.votes()
        losses = [
            smoothed(self._losses(geometry, one.voters, judge, found, votes), votes)
            for one in self.weightings
        ]
        which, index = np.unravel_index(np.argmin(losses), np.shape(losses))
        best, sharpening = votes[index], None
        if self.is_free and judge.class_weights is not None:
            sharpening = blending.sharpening(judge, judge.means(found, found.ballots(*best)), None)
        return Choice(
            losses[which][index], geometry, self._settings(best, int(which)), None, sharpening
        )

    def _adjusted(self, geometry: Geometry, judge: Judge, best: Blended) -> Choice:
        sharpening, losses = None, [best.loss]
        if judge.class_weights is not None:
            sharpening = blending.sharpening(judge, best.estimates, best.trends)
        if self.scoring is not None:
            voters = [replace(one.voters, sharpening=sharpening) for one in self.weightings]
            outcomes = [one.decided(best.estimates * self._unit, best.trends) for one in voters]
            losses = self._scored(geometry, judge, voters[0], outcomes).tolist()
        which = int(np.argmin(losses))
        return Choice(
            losses[which], geometry, self._settings(best.vote, which), best.blend, sharpening
        )

    def _settings(self, best: Vote, which: int) -> dict[str, Any]:
        k = self._tuner.fixed.k or best.k
        return {"n_neighbors": k, "weights": best.weights, **self.weightings[which].settings}

    def choose(self, blender: Blender | None) -> Choice:
        tuner, choices = self._tuner, []
        judge, votes, few = tuner.judge(), tuner.votes(), tuner.votes(blending.KS, blending.WEIGHTS)
        if blender and tuner.encoded.words is None and not tuner.encoded.vectors:
            guided = blender.geometry(tuner.encoded)
            best = blender.best(judge, self._search(guided, judge, few), few)
            choices.append(self._adjusted(guided, judge, best))
            if best.loss > (1 - _MIN_GAIN_FOR_TUNING) * blender.trend_loss(judge):
                return choices[0]
        geometry, found = tuner.geometry()
        if len(votes) * len(self.weightings) == 1 and not self.is_free:
            return Choice(0.0, geometry, self._settings(votes[0], 0))
        found = found or self._search(geometry, judge, votes)
        choices.append(self._plain(geometry, judge, found))
        if blender:
            choices.append(self._adjusted(geometry, judge, blender.best(judge, found, few)))
        return min(choices, key=_doubted)


def _doubted(choice: Choice) -> float:
    """A geometry that the trend guides has seen the rows that judge it."""
    return choice.loss + _DOUBT * abs(choice.loss) * bool(choice.geometry.effect_weight)
