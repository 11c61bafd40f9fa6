"""`Objective`: what a learner maximizes, or integrates, on each of a batch of training sets."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..kinds.extended import ExtendedModel
from ..models.family import Family, weighted_sum
from ..models.lumps import lumped
from ..models.rows import Data
from ..models.space import Space, Thetas
from ..models.tangent import tangent_sum
from ..numerics.arrays import Array, blocks, log_sum_exp
from ..numerics.modes import LogDensity
from .priors import Prior

_BATCH = 2**19  # numbers of θ in one call: enough to repay the freezing of a user's laws


@dataclass(frozen=True)
class Objective:
    """The log posterior density in u, up to a constant; the log-likelihood if there is no prior.

    If `vacant` is a class, only the part in which that class owns no unlabeled row is counted.
    A `quick` family stands in for the model.
    """

    extended: ExtendedModel
    data: Data
    prior: Prior | None = None
    vacant: int | None = None
    quick: Family | None = None
    _spent: list[float] = field(default_factory=lambda: [0.0])

    @property
    def space(self) -> Space:
        return (self.prior or self.extended).space

    @property
    def count(self) -> int:
        """The number of training sets."""
        return len(self.data[0].counts)

    @property
    def rows(self) -> int:
        return sum(rows.counts.shape[1] for rows in self.data)

    @property
    def seconds(self) -> float:
        """The cost of all calls so far. It is a formula, so that a seed fixes every result."""
        return self._spent[0]

    def one(self, index: int) -> Objective:
        return replace(self, data=tuple(rows.one(index) for rows in self.data))

    def __call__(self, u: Array, sets: Array | None = None, *, near: bool = False) -> Array:
        size = u.shape[-1]
        shared = sets is None or (self.count == 1 and not near)
        points = u.reshape(1, -1, size) if shared else u
        values = np.full(points.shape[:2], -np.inf)
        for group in blocks(len(points), points.shape[1] * size, size=_BATCH) if u.size else ():
            data = self.data
            if sets is not None and not shared:
                data = tuple(rows.take(sets[group]) for rows in data)
            for part in [slice(None)] if near else blocks(points.shape[1], size, size=_BATCH):
                some = points[group, part]
                found = self._at(some.reshape(-1, size), data, near)
                values[group, part] = found.reshape(len(some), -1)
        each, call = (1e-8, 3e-4) if self.extended.model.trusted else (2e-8, 2e-3)
        self._spent[0] += call + each * values.size * (self.rows * (not near) + 20 * size)
        return values.reshape(u.shape[:-1])

    def _at(self, u: Array, data: Data, near: bool) -> Array:
        extended, thetas = self.extended, self.space.constrain(u)
        model, seen = self.quick or extended.model, data if self.vacant is None else data[:1]
        if near:
            total = tangent_sum(model, thetas, data, extended.lumps)
        elif self.quick:
            parts = (model.log_sum(thetas, rows, labeled=not k) for k, rows in enumerate(seen))
            total = sum(parts, np.zeros(thetas.count))
        else:
            total = extended.log_likelihood(thetas, seen)
        if self.vacant is not None:
            table = model.log_table(extended.base(thetas), data[1].x)
            total += weighted_sum(log_sum_exp(np.delete(table, self.vacant, 0)), data[1].counts)
        if self.prior is not None:
            total += self.prior.log_density(u, thetas)
            if not self.rows:  # else the likelihood has ruled such θ out
                total[~extended.model.valid(extended.base(thetas))] = -np.inf
        return np.where(total < np.inf, total, -np.inf)

    def quickened(self) -> Objective:
        """The same up to a constant for each set, and far cheaper if rows can be `lumped`."""
        if not (lumps := self.extended.lumps):
            return self
        labeled, unlabeled = self.data
        quick = self.extended.quick(labeled.x, unlabeled.x)
        if labeled.counts.size:
            labeled = lumped(labeled, labeled.by_class(len(self.extended.model.labels)), lumps)
        return replace(self, data=(labeled, unlabeled), quick=quick)

    @property
    def tangent(self) -> LogDensity | None:
        """A far cheaper density with the same value and gradient at each set's first point."""
        extended, model = self.extended, self.extended.model
        if self.vacant is not None or not (self.rows and extended.wide):
            return None
        usable = (self.quick or not model.discrete.any()) if extended.lumps else model.separable
        return partial(self, near=True) if usable else None

    def locate(self, thetas: Thetas) -> Array:
        """The rows u for `thetas`. One that is on a bound moves in; one outside is NaN."""
        u = np.array([self.space.unconstrain(thetas.one(g)) for g in range(thetas.count)])
        return np.where(np.isinf(u), 8 * np.sign(u), u)
