"""Lemma 5's game on shared nodes: nature picks θ, and the learner answers with a prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.faults import examine
from ...data.truth import Truth
from ...models.family import Family
from ...models.space import Thetas
from ...numerics.arrays import Array

EDGE = 30.0
"""The unconstrained coordinate that stands for a bound: 1e-13 of the range away from it."""
TINY = 1e-300
MAX_LENGTH = 200.0


@dataclass(frozen=True)
class Cells:
    """Nodes in x with their volumes, which serve every θ. θ is given by its coordinate u."""

    model: Family
    x: Array
    volume: Array

    def marginal(self, u: Array) -> Array:
        """The mass at each node, as (thetas, nodes). It sums to 1 only if they cover the law."""
        thetas = self.model.space.constrain(u[:, None])
        return np.asarray(np.exp(self.model.log_marginal(thetas, self.x) + np.log(self.volume)))

    def raw(self, u: Array) -> Array:
        """The mass of each class at each node, as (thetas, classes, nodes)."""
        table = self.model.log_table(self.model.space.constrain(u[:, None]), self.x)
        return np.asarray(np.exp(table.transpose(1, 0, 2) + np.log(self.volume)))

    def masses(self, u: Array) -> Array:
        mass = self.raw(u)
        return np.asarray(np.maximum(mass / mass.sum((1, 2), keepdims=True), TINY))

    def shares(self, u: Array) -> Array:
        """Chances with which to pick nodes that serve all of these θ."""
        mass = self.marginal(u[:: 1 + len(u) // 8]) + TINY
        mass = (mass / mass.sum(1, keepdims=True)).max(0)
        share = np.sqrt(mass * self.volume) if self.x.shape[1] == 1 else mass
        return np.asarray(share / share.sum() / 2 + mass / mass.sum() / 2)

    def thinned(self, share: Array, count: int, offset: float) -> Cells:
        """A systematic sample of about `count` nodes by their `share`, reweighted."""
        if len(self.x) <= count:
            return self
        at = np.searchsorted(np.cumsum(share), (np.arange(count) + offset) / count)
        picked, times = np.unique(at.clip(0, len(share) - 1), return_counts=True)
        volume = self.volume[picked] * times / (count * share[picked])
        return Cells(self.model, self.x[picked], volume)


class Cover:
    """Populations at a few θ, whose quadrature rules together cover the whole family."""

    def __init__(self, model: Family) -> None:
        self.model = model
        self.anchors = [examine(model, self._theta(u)) for u in (-1.7, 0.1, 1.9)]
        u = np.r_[-EDGE, np.linspace(-4, 4, 33), EDGE]
        self.exact = self.anchors[0].nodes(1).exact
        slack = 1e-4 if self.exact and model.n_features == 1 else 0.03
        while (miss := np.abs(self.cells(1).marginal(u).sum(1) - 1)).max() > slack:
            theta = self._theta(u[miss.argmax()].clip(-7, 7))
            if len(self.anchors) > 12 or any(theta == p.theta for p in self.anchors):
                raise ValueError(
                    f"no one quadrature rule covers the law of x near {theta} and elsewhere: the "
                    "family is too wide, or degenerate at a bound; narrow `bounds`"
                )
            self.anchors.append(Truth(model, theta))

    def _theta(self, u: float) -> dict[str, Any]:
        return {k: float(v[0]) for k, v in self.model.space.constrain(np.array([[u]])).items()}

    def cells(self, level: int) -> Cells:
        """The union of the anchors' nodes, each weighted by the anchors' total density."""
        rules = [p.nodes(level) for p in self.anchors]
        x, where = np.unique(np.vstack([r.x for r in rules]), axis=0, return_inverse=True)
        mass = np.bincount(where.ravel(), np.concatenate([r.mass for r in rules]))
        x, mass = x[mass > 1e-18], mass[mass > 1e-18]
        thetas = Thetas.of(*(p.theta for p in self.anchors))
        return Cells(self.model, x, mass / np.exp(self.model.log_marginal(thetas, x)).sum(0))


class Ruler:
    """Distance along the parameter's range, in standard errors of the data at hand."""

    def __init__(self, cells: Cells, n: int, m: int) -> None:
        self.u = np.sinh(np.linspace(-1, 1, 401) * np.arcsinh(EDGE))
        mass = cells.thinned(cells.shares(self.u), 1024, 0.5).masses(self.u)
        joint = np.square(np.diff(np.sqrt(mass), axis=0)).sum((1, 2))
        marginal = np.square(np.diff(np.sqrt(mass.sum(1)), axis=0)).sum(1)
        if joint.max() < 1e-24:
            raise ValueError("the parameter has no effect on the law of (x, y); remove or fix it")
        steps = 2 * np.sqrt((n + 1) * joint + m * marginal) + 1e-12
        self.marks = np.r_[0, np.cumsum(steps)]
        self.length = float(self.marks[-1])
        if self.length > MAX_LENGTH:
            raise ValueError(
                f"at n={n:,} and m={m:,} the parameter's range is {self.length:,.0f} standard "
                f"errors long, past the limit of {MAX_LENGTH:.0f} for minimax_risk; use smaller "
                "sizes or narrower `bounds`"
            )

    def even(self, spacing: float, least: int) -> Array:
        """Distances from one bound to the other."""
        return np.linspace(0, self.length, max(least, int(self.length / spacing) + 2))

    def at(self, distance: Array) -> Array:
        return np.asarray(np.interp(distance, self.marks, self.u))


def log_predictive(likelihood: Array, weights: Array, mass: Array) -> Array:
    """Eq. (4)'s log Q(y | x, data), with a row of cells for each data set."""
    posterior = likelihood * weights
    posterior /= posterior.sum(1, keepdims=True) + TINY
    joint = np.tensordot(posterior, mass, 1) + TINY
    return np.asarray(np.log(joint / joint.sum(1, keepdims=True)).reshape(len(joint), -1))


def regrets(log_q: Array, mass: Array) -> Array:
    """The excess log loss of each data set's predictor at each θ, as (data sets, thetas)."""
    entropy = -(mass * np.log(mass / mass.sum(1, keepdims=True))).sum((1, 2))
    return np.asarray(-log_q @ mass.reshape(len(mass), -1).T - entropy)
