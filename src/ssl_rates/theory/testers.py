"""The excess risk of fitted rules, with the test point integrated out.

A tester names the features `x` and labels `y` at which it wants log Q(y | x). It takes them for
many rules at once, as (labels, versions, sets, points).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..data.truth import Rule, Truth
from ..fisher.boundary import Lines, cross
from ..losses.base import Loss
from ..models.discriminant import Discriminant
from ..numerics.arrays import Array
from ..numerics.quadrature import panel_rule

type Between = Callable[[Array, Array], Array]
"""``between(sets, x)`` gives log Q as (classes, points), by the rules of the rising `sets`."""


class RuleTester:
    """Sums the regret over the nodes of a rule, whose arrays may have an axis of sets."""

    def __init__(self, truth: Truth, loss: Loss, rule: Rule) -> None:
        self.truth, self.loss, self.rule, self.x, self.y = truth, loss, rule, rule.x, rule.y

    @cached_property
    def log_width(self) -> Array:
        """Of each node of a real label: it turns a density into a mass."""
        model, thetas, rule = self.truth.model, self.truth.thetas, self.rule
        log_density = model.log_joint(thetas, *rule.cells[:2]).reshape(rule.y.shape)
        log_width = rule.log_p - log_density + model.log_marginal(thetas, rule.x)
        return np.asarray(np.where(np.isfinite(log_width), log_width, -np.inf))

    def at(self, index: Array, mass: Array) -> RuleTester:
        """The tester on each set's own nodes `index`, which stand for `mass`."""
        tester = RuleTester(self.truth, self.loss, replace(self.rule.take(index), mass=mass))
        if self.truth.model.classes is None:
            tester.log_width = self.log_width[:, index]
        return tester

    def one(self, index: int) -> RuleTester:
        """The tester of one of the sets."""
        if self.x.ndim == 2:
            return self
        return RuleTester(self.truth, self.loss, self.rule.take(index))

    def spread(self, values: Array) -> Array:
        """An array by label and node, with the axes that the rules have."""
        return values.reshape(len(values), 1, -1, values.shape[-1])

    def risk(self, log_q: Array, between: Between | None = None) -> Array:
        log_mass = log_q + self.spread(self.log_width) if self.y.dtype.kind == "f" else log_q
        return self.regret(self.loss.decide(log_mass, self.spread(self.y)))

    def regret(self, decision: Array) -> Array:
        regret = self.loss.regret(self.spread(self.rule.log_p), decision, self.spread(self.y))
        return np.asarray(np.vecdot(regret, self.rule.mass))


class LineTester:
    """Integrates the 0-1 regret along lines, solving for each predictor's own boundary."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        # Cut the lines at the true boundary too, so that one class is best within each cell.
        count, (on, at, *_) = len(lines.origin), lines.crossings
        line = np.r_[np.repeat(np.arange(count), len(lines.stops)), on]
        t = np.r_[np.tile(lines.stops, count), at]
        order = np.lexsort((t, line))
        line, t = line[order], t[order]
        start = np.flatnonzero(line[1:] == line[:-1])
        mass = self._mass(line[start], t[start], t[start + 1])
        overlap = np.sort(mass, 0)[:-1].sum()
        held = mass.sum(0) > overlap * (1e-12 if count == 1 else 1e-8)
        start, mass = start[held], mass[:, held]
        points, ends = np.unique([start, start + 1], return_inverse=True)
        self._left, self._right = ends.reshape(2, -1)
        self._line, self._t = line[points], t[points]
        self._best, self._regret = mass.argmax(0), mass.max(0) - mass
        self.x = lines.points(self._line, self._t)
        self.y = np.broadcast_to(np.arange(len(mass))[:, None], (len(mass), len(self.x)))

    def _mass(self, line: Array, low: Array, high: Array) -> Array:
        """Each class's mass between `low` and `high`, as (classes, cells)."""
        t, width = panel_rule(low, high, 4)
        weight = width * self.lines.share(line[:, None], t)
        return np.asarray((np.exp(self.lines.log_table(line[:, None], t)) * weight).sum(-1))

    def risk(self, log_q: Array, between: Between) -> Array:
        """For rules that come in one version."""
        decision = log_q[:, 0]
        chosen = decision.argmax(0)
        left, right = chosen[:, self._left], chosen[:, self._right]
        whole = np.where(left == right, self._regret[left, np.arange(left.shape[1])], 0.0).sum(1)
        predictor, cell = np.nonzero(left != right)
        if not len(cell):
            return np.asarray(whole[None])
        a, b = self._left[cell], self._right[cell]
        line, low, high = self._line[a], self._t[a], self._t[b]
        t, first, second = cross(
            lambda i, t: between(predictor[i], self.lines.points(line[i], t)),
            low,
            high,
            np.stack([decision[:, predictor, a], decision[:, predictor, b]]),
        )
        label, best = np.r_[first, second], np.tile(self._best[cell], 2)
        wrong = np.flatnonzero(label != best)
        mass = self._mass(np.tile(line, 2)[wrong], np.r_[low, t][wrong], np.r_[t, high][wrong])
        every = np.arange(len(wrong))
        regret = mass[best[wrong], every] - mass[label[wrong], every]
        whole += np.bincount(np.tile(predictor, 2)[wrong], regret, len(whole))
        return np.asarray(whole[None])


class PlaneTester:
    """The exact 0-1 regret of rules with a plane for a boundary, between two normal `classes`.

    Such a rule's log odds are normal in each class, and a few points show their mean and spread.
    """

    def __init__(self, classes: Discriminant) -> None:
        means, self._weights = classes.means, classes.weights
        self.x = classes.place(np.vstack([means, means[0] + np.eye(means.shape[1])]))
        self.y = np.broadcast_to(np.arange(2)[:, None], (2, len(self.x)))
        gap, odds = np.linalg.norm(means[1] - means[0]), np.diff(np.log(self._weights))
        self._least = self._error(odds + np.array([-0.5, 0.5]) * gap**2, gap)

    def _error(self, mean: Array, spread: Any) -> Array:
        z = np.where(spread > 0, mean / spread, np.where(mean > 0, np.inf, -np.inf))
        return np.asarray(ndtr(z * [1, -1]) @ self._weights)

    def risk(self, log_q: Array, between: Between | None = None) -> Array:
        odds = log_q[1] - log_q[0]
        spread = np.linalg.norm(odds[..., 2:] - odds[..., :1], axis=-1, keepdims=True)
        return np.asarray(np.maximum(self._error(odds[..., :2], spread) - self._least, 0.0))


def untie(log_q: Array) -> Array:
    """Rule out each class that ties with an earlier one at every point.

    With no labels a symmetric posterior gives such ties, and rounding must not be what breaks them.
    """
    for k in range(1, len(log_q)):
        tied = (np.abs(log_q[:k] - log_q[k]).max(-1) < 0.01).any(0)
        log_q[k, tied] = -np.inf
    return log_q


type Tester = RuleTester | LineTester | PlaneTester
