"""`Stack`: the members' scores, made one prediction by their losses on held-out rows."""

import numpy as np
from scipy.special import softmax
lazy from scipy.optimize import nnls

from ..numerics.arrays import Array, blocks
from .members import fit_members
from .pilot import Sample, folds
from .views import LANDMARKS, Views

_FOLDS = 5
_TEMPER = 4.0  # divides the held-out log-likelihoods, since the members err on the same rows
_PULL = 50.0  # the precision of each weight's prior, which is worth about a fold of a small pilot
_LEAST = 1e-3  # added to each member's law, so that none can rule out a class alone


class Stack:
    """All members, fitted to a sample and to its folds, and the `blend` of their scores."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        y, classes = sample.y, sample.classes
        fold, n = folds(y, sample.groups, _FOLDS, rng), len(y)
        self.views = Views(sample.cells, sample.text, n, rng)
        sets = fold != np.r_[np.unique(fold), -1][:, None]  # the last set holds every row
        self.blend = Classes(y, classes) if classes else Numbers(y)
        targets = self.blend.targets
        self.members = fit_members(self.views.own, targets, sets, not classes)
        self.names = [name for member in self.members for name in member.names]
        held_out = np.empty((len(self.names), *targets.shape))
        for k, used in enumerate(sets[:-1]):
            held_out[:, ~used] = self._scores(
                {v: z[:n][~used] for v, z in self.views.own.items()}, k
            )
        self.blend.fit(held_out)
        self.views.own = {}

    def _scores(self, views: dict[str, Array], k: int) -> Array:
        return np.concatenate([member.scores(views, k) for member in self.members])

    def predict(self, cells: Array) -> Array:
        """Each class's probability, as (rows, classes), or the mean of a real label."""
        if not len(cells):
            return self.blend(np.empty((len(self.names), 0, self.blend.targets.shape[1])))
        parts = blocks(len(cells), LANDMARKS + cells.shape[1], size=2**20)
        return np.concatenate([self.blend(self._scores(self.views(cells[i]), -1)) for i in parts])


class Classes:
    """A temperature for each member, and then a weighted product of their laws."""

    def __init__(self, y: Array, count: int) -> None:
        self.targets = np.eye(count)[y]
        self.log_prior = np.log(self.targets.sum(0) + 0.5)

    def fit(self, scores: Array) -> None:
        # A third of a row's doubt keeps a member that makes no error from infinite confidence.
        rows, count = self.targets.shape
        targets = self.targets + (1 / count - self.targets) * 0.3 / rows
        self.spread = np.sqrt(scores.var(2).mean(1))[:, None, None] + 1e-9
        # A slope for the scores and one for the log prior, by Newton steps that cannot overshoot.
        terms, precision = self._terms(scores), np.diag([0.02, 0.3])
        self.slopes = np.zeros((len(scores), 2))
        for _ in range(10):
            gradient, hessian = _derivatives(terms, self.slopes, targets)
            gradient -= self.slopes @ precision
            step = np.linalg.solve(hessian + precision, gradient[..., None])[..., 0]
            reach = 2 * np.abs(step).max(1, keepdims=True) / (1 + np.abs(self.slopes[:, :1]))
            self.slopes += step / np.maximum(1, reach)
        self.slopes[:, 0] = self.slopes[:, 0].clip(0)

        logs = self._logs(scores)
        self.weights = start = softmax((logs * self.targets).sum((1, 2)) / _TEMPER)
        for _ in range(4):
            gradient, hessian = _derivatives(logs, self.weights, self.targets)
            self.weights = _weights(hessian, gradient + hessian @ self.weights, start)

    def _terms(self, scores: Array) -> Array:
        centered = (scores - scores.mean(2, keepdims=True)) / self.spread
        return np.stack(np.broadcast_arrays(centered, self.log_prior), 1)

    def _logs(self, scores: Array) -> Array:
        laws = softmax(np.einsum("mt,mtrk->mrk", self.slopes, self._terms(scores)), 2)
        return np.asarray(np.log(laws + _LEAST))

    def __call__(self, scores: Array) -> Array:
        return np.asarray(softmax(np.tensordot(self.weights, self._logs(scores), 1), 1))


class Numbers:
    """A weighted sum of the members. A positive label is fitted on the log scale as well."""

    def __init__(self, y: Array) -> None:
        self.y, forms = y, np.c_[y, np.log(y)] if y.min() > 0 else y[:, None]
        self.center, self.spread = forms.mean(0), forms.std(0) + 1e-300
        self.targets = (forms - self.center) / self.spread

    def fit(self, scores: Array) -> None:
        means, y = self._means(scores), self.targets[:, 0]
        errors = np.square(means - y).mean(1) + 1e-12
        start = softmax(-len(y) / 2 * np.log(errors) / _TEMPER)
        self.weights = _weights(means @ means.T / errors.min(), means @ y / errors.min(), start)
        self.deviation = self.spread[0] * np.sqrt(
            np.square(self.weights @ means - y).mean() + 1e-12
        )

    def _means(self, scores: Array) -> Array:
        """Standardized, as (forms × members, rows)."""
        logs = scores[..., 1:].clip(None, self.targets[:, 1:].max(0) + 1)
        back = (np.exp(self.center[1:] + self.spread[1:] * logs) - self.center[0]) / self.spread[0]
        return np.concatenate([scores[..., 0], *np.moveaxis(back, 2, 0)])

    def __call__(self, scores: Array) -> Array:
        return np.asarray(self.center[0] + self.spread[0] * (self.weights @ self._means(scores)))


def _derivatives(terms: Array, slopes: Array, targets: Array) -> tuple[Array, Array]:
    """The gradient and information of a law ∝ exp(slopes · terms), with terms (..., t, rows, k)."""
    law = softmax((slopes[..., None, None] * terms).sum(-3, keepdims=True), -1)
    centered = terms - (law * terms).sum(-1, keepdims=True)
    flat = (centered * np.sqrt(law)).reshape(*slopes.shape, -1)
    return (centered * targets).sum((-2, -1)), flat @ flat.mT


def _weights(hessian: Array, pull: Array, start: Array) -> Array:
    """The w ≥ 0 that maximizes pull · w − wᵀ hessian w / 2, near `start` and near a sum of 1."""
    root = np.linalg.cholesky(hessian + _PULL * (np.eye(len(start)) + 0.5))
    return np.asarray(nnls(root.T, np.linalg.solve(root, pull + _PULL * (start + 0.5)))[0])
