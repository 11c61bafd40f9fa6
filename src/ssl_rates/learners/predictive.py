"""`Predictive`: the law of y given x under weighted values of θ, for each of a batch of sets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..models.family import Family
from ..models.space import Thetas
from ..numerics.arrays import Array, blocks, log_sum_exp


@dataclass(frozen=True)
class Predictive:
    """Q(y | x) = Σ w p_θ(x, y) / Σ w p_θ(x): the test point x reweights the θ, as in Eq. (4).

    The θ come in blocks of equal length, with `log_weight` as (blocks, length). `owner` names each
    block's predictor in rising order. Each training set has `parts` predictors in a row, made of
    independent draws; if that is more than one, results start with the parts pooled.

    Test points are (points, features), or (sets, points, features) if each set has its own.
    Results end in the axes (versions, sets, points).
    """

    model: Family
    thetas: Thetas
    log_weight: Array
    owner: Array
    parts: int = 1

    @classmethod
    def plug_in(cls, model: Family, thetas: Thetas) -> Predictive:
        return cls(model, thetas, np.zeros((thetas.count, 1)), np.arange(thetas.count))

    @cached_property
    def _top(self) -> Array:
        """Each set's greatest log weight. That of 10¹² rows would round a density away."""
        first = np.flatnonzero(np.diff(self.owner // self.parts, prepend=-1))
        return np.asarray(
            np.nan_to_num(np.maximum.reduceat(self.log_weight.max(1), first), neginf=0)
        )

    def _mix(self, density: Callable[..., Array], labels: int, x: Array, *y: Array) -> Array:
        """log Σ w exp ``density(thetas, x, *y)`` less `_top`, from (labels, thetas, points)."""
        (count, length), points = self.log_weight.shape, x.shape[-2]
        sums: Array = np.empty((labels, count, points))
        # Each new batch of θ has a cost of its own, so it is the points that are cut to the cache.
        for group in blocks(count, labels * length * min(points, 16)):
            first, own = group.start * length, self.owner[group] // self.parts
            weight = (self.log_weight[group] - self._top[own, None])[..., None]
            thetas = self.thetas
            if len(weight) < count:
                thetas = thetas.take(slice(first, first + weight.size))
            for part in blocks(points, labels * weight.size, size=2**18):
                rows = x[own, part] if x.ndim == 3 else x[part]
                values = density(
                    thetas, rows, *(v[:, own, part] if v.ndim == 3 else v[:, part] for v in y)
                )
                values = values.reshape(labels, len(weight), length, -1) + weight
                sums[:, group, part] = log_sum_exp(values, 2) if length > 1 else values[:, :, 0]
        if count > self.owner[-1] + 1:
            sums = np.logaddexp.reduceat(sums, np.flatnonzero(np.diff(self.owner, prepend=-1)), 1)
        sums = sums.reshape(labels, -1, self.parts, points).swapaxes(1, 2)
        if self.parts == 1:
            return sums
        return np.concatenate([log_sum_exp(sums, 1)[:, None] - np.log(self.parts), sums], 1)

    def log_total(self) -> Array:
        """The log of the total of the weights, as (versions, sets)."""
        total = self._mix(lambda thetas, _: np.zeros(thetas.count), 1, np.zeros((1, 1)))
        return np.asarray(total[0, ..., 0] + self._top)

    def log_marginal(self, x: Array) -> Array:
        """log Q(x), up to a constant for each set."""
        return np.asarray(self._mix(self.model.log_marginal, 1, x)[0])

    def log_evidence(self, x: Array) -> Array:
        """log Σ w p_θ(x), with that constant."""
        return np.asarray(self.log_marginal(x) + self._top[:, None])

    def log_joint(self, x: Array, y: Array) -> Array:
        """log Q(x, y) less the same constant, for real y of shape (labels, [sets,] points)."""

        def density(thetas: Thetas, x: Array, y: Array) -> Array:
            rows = np.tile(x, (len(y), 1))
            values = self.model.log_joint(
                thetas, rows, np.moveaxis(y, 0, -2).reshape(rows.shape[:-1])
            )
            return values.reshape(thetas.count, len(y), -1).swapaxes(0, 1)

        return self._mix(density, len(y), x, y)

    def log_proba(self, x: Array) -> Array:
        """log Q(k | x) for finite labels, with the classes in front."""
        table = self._mix(self.model.log_table, len(self.model.labels), x)
        table[:, np.isneginf(table).all(0)] = 0.0  # a row that has no density favors no class
        table -= table.max(0)  # first, so that a far row keeps its precision
        return np.asarray(table - log_sum_exp(table))

    def log_density(self, x: Array, y: Array) -> Array:
        """log Q(y | x) for one label at each of the shared points x."""
        if self.model.classes is None:
            return np.asarray(self.log_joint(x, y[None])[0] - self.log_marginal(x))
        return np.moveaxis(self.log_proba(x)[y, :, :, np.arange(len(x))], 0, -1)

    def law(self, x: Array) -> tuple[Array, Array]:
        """A lone predictor's Q(· | x) in a `Loss`'s form: log probabilities and labels."""
        if self.model.classes is not None:
            log_q = self.log_proba(x)[:, 0, 0]
            return log_q, np.broadcast_to(np.arange(len(log_q))[:, None], log_q.shape)
        y, log_mass = self.model.label_rule(self.thetas, x, 1)
        log_mass = (log_mass + self.log_weight.reshape(-1, 1)).reshape(-1, len(x))
        log_mass -= log_mass.max(0)
        return log_mass - log_sum_exp(log_mass), y.reshape(-1, len(x))
