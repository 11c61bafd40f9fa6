"""Maximum likelihood for normal classes."""

import numpy as np

from ..models.rows import Rows
from ..numerics.arrays import Array, inverse_root, times
from . import em
from .normal import coefficients, linear_terms, log_det, monomials, pairs
from .spread import DEPENDENT, Spread


class GaussianProblem(em.Problem):
    """Each set is stated in the frame where its rows have mean 0 and covariance 1.

    Class k's statistics are its sums of the `monomials`. If the covariance is tied, only those
    of degree up to 1 are kept, since the rest add up to a known total.
    """

    def __init__(self, labeled: Rows, unlabeled: Rows, classes: int, kind: str) -> None:
        self.spread = spread = Spread(labeled, unlabeled, diagonal=kind == "diag")
        self.tied, self.p, self.q = kind == "tied", labeled.x.shape[-1], spread.shape[1]
        self.unframe = times(spread.covariance, spread.frame.mT)
        self.labeled_rows = np.count_nonzero(labeled.counts, axis=1)
        # Where the monomials of every row are too many to keep, quadratic forms stand in for them.
        width, length = 1 + self.p * (self.q + 3) // 2, labeled.x.shape[-2] + unlabeled.x.shape[-2]
        self.by_forms = kind == "full" and length * width > em.CACHED
        self.linear = self.tied or self.by_forms
        super().__init__(labeled, unlabeled, classes, 1 + self.p if self.linear else width)
        least = self.q + classes if self.tied else (self.q + 1) * classes
        for s in np.flatnonzero((spread.rows < least) | ~spread.sound.all(1)).tolist():
            self.faults[s] = (
                f"too few rows: {classes} classes with {kind} covariance on {self.p} features "
                f"need {least} rows in general position, and there are {spread.rows[s]}; add "
                "rows, drop features, or use a simpler covariance_type or BayesMixture"
            )
        self.faults |= spread.faults()

    def terms(self, rows: Rows) -> Array:
        z = self.spread.whiten(rows.x)
        if not rows.counts.all():  # a row that counts nothing may lie anywhere
            np.copyto(z, 0.0, where=rows.counts[:, None, None] == 0)
        return linear_terms(z[:, 0]) if self.linear else monomials(z)

    def _entries(self) -> tuple[Array, Array]:
        """Where each monomial stands in the outer square of (1, z)."""
        i, j, _ = pairs(1 + self.p)
        order = np.argsort(j > 0, kind="stable")
        return i[order], j[order]

    def table(self, natural: Array, terms: Array) -> Array:
        if not self.by_forms:
            return super().table(natural, terms)
        forms = np.zeros((*natural.shape[:2], 1 + self.p, 1 + self.p))
        forms[:, :, *self._entries()] = natural
        return np.asarray(np.einsum("skir,sir->skr", forms @ terms[:, None], terms))

    def sums(self, shares: Array, terms: Array) -> Array:
        if not self.by_forms:
            return super().sums(shares, terms)
        squares = (shares[:, :, None] * terms[:, None]) @ terms.mT[:, None]
        return np.asarray(squares[:, :, *self._entries()])

    def _moments(self, statistics: Array) -> tuple[Array, Array, Array]:
        """The weights, means and covariances in the frame, with the axes of `Normals`."""
        mass = statistics[..., 0]
        scaled, weights = statistics / mass[..., None], mass / mass.sum(1, keepdims=True)
        mean = scaled[..., 1 : 1 + self.p]
        if self.tied:
            covariance = np.eye(self.p) - statistics[..., 1:].mT @ mean
            return weights, mean[:, :, None], covariance[:, None, None]
        mean, (i, j, _) = mean.reshape(*mass.shape, *self.spread.shape), pairs(self.q)
        second = np.empty((*mean.shape, self.q))
        products = scaled[..., 1 + self.p :].reshape(*mean.shape[:3], -1)
        second[..., i, j] = second[..., j, i] = products
        return weights, mean, second - mean[..., None] * mean[..., None, :]

    def _sound(self, mean: Array, root: Array) -> Array:
        """Which variances stand out from the rounding of the moments that they came from."""
        size = 1.0 if self.tied else 1 + np.square(mean)
        return np.asarray(np.square(root.diagonal(0, -2, -1)) * size < 1 / DEPENDENT)

    def estimate(self, statistics: Array) -> Array:
        weights, mean, covariance = self._moments(statistics)
        root = inverse_root(covariance)
        weights[~self._sound(mean, root).all((1, 2, 3))] = np.nan
        return self._coefficients(weights, mean, root)

    def collapse(self, statistics: Array) -> str:
        _, mean, covariance = self._moments(statistics[None])
        k, column = divmod(self._sound(mean, inverse_root(covariance)).argmin(), self.p)
        return (
            f"the likelihood is unbounded: within {'the classes' if self.tied else f'class {k}'}, "
            f"column {column} (counting from 0) collapses to a constant or to a function of "
            "earlier columns, as it does when a class has too few rows; label more rows, drop the "
            "column, or use a simpler covariance_type or BayesMixture"
        )

    def _coefficients(self, weights: Array, mean: Array, root: Array) -> Array:
        log_peak = np.log(weights) + log_det(root)
        if not self.tied:
            return coefficients(log_peak, root, times(root, mean[..., None]))
        root = np.ascontiguousarray(root[:, 0, 0])
        offset = mean[:, :, 0] @ root.mT
        squares = np.vecdot(offset, offset) + np.einsum("sij,sij->s", root, root)[:, None]
        return np.concatenate([(log_peak - squares / 2)[..., None], offset @ root], 2)

    def natural(self, weights: Array, means: Array, covariance: Array) -> Array:
        """The natural parameters of a θ for each set, whose covariances are given as blocks."""
        mean = np.moveaxis(self.spread.whiten(means), -1, 1)
        root = times(inverse_root(covariance), self.unframe[:, None])
        return self._coefficients(weights, mean, root)

    def parameters(self, statistics: Array) -> tuple[Array, Array, Array]:
        """The weights, means and covariance blocks, in the units of the data."""
        (weights, mean, covariance), back = self._moments(statistics), self.unframe[:, None]
        shift = times(back, mean[..., None]).reshape(*weights.shape, -1)
        covariance = times(times(back, covariance), back.mT)
        return weights, self.spread.center[:, None] + shift, (covariance + covariance.mT) / 2

    def starts(self, sets: Array, rng: np.random.Generator) -> Array:
        """The labeled rows' own fit, steadied by a few rows' worth of the overall covariance."""
        labeled, q = self.labeled[sets], self.q
        shares = np.nan_to_num(labeled[..., 0] / self.labeled_share[sets, None])
        count, seen = shares * self.labeled_rows[sets, None], shares > 0
        labeled[~seen, 0] = 1.0
        _, mean, covariance = self._moments(labeled)
        if self.tied:  # the spread of the labeled rows, less that of their classes' means
            size, _, _, second = (part[sets] for part in self.spread.parts[0])
            frame, gap = self.spread.frame[sets], mean[:, :, 0] - shares[:, None] @ mean[:, :, 0]
            own = np.nan_to_num(times(times(frame, second), frame.mT)[:, 0] / size[:, None, None])
            covariance = (own - (gap.mT * shares[:, None]) @ gap)[:, None, None]
        rows = np.maximum(count - 1, 0)[..., None, None, None]
        pooled = ((rows * covariance).sum(1) + np.eye(q))[:, None] / (rows.sum(1) + 1)[:, None]
        own = pooled if self.tied else (rows * covariance + (q + 1) * pooled) / (rows + q + 1)
        mean, blind = mean.reshape(*seen.shape, -1).copy(), ~seen.all(1)
        if blind.any():
            mean[blind] = self._seeded(sets[blind], mean[blind], seen[blind], rng)
        weights = (count + 1) / (count + 1).sum(1, keepdims=True)
        return self._coefficients(weights, mean.reshape(*seen.shape, -1, q), inverse_root(own))

    def _seeded(self, sets: Array, mean: Array, placed: Array, rng: np.random.Generator) -> Array:
        """Put each mean that is not `placed` on an unlabeled row, as k-means++ does."""
        rows, marks, every = self.unlabeled, rng.random(256), np.arange(len(sets))
        picks = np.array([np.searchsorted(c, marks * c[-1]) for c in rows.counts[sets].cumsum(1)])
        x = rows.x[picks] if rows.x.ndim == 2 else rows.x[sets[:, None], picks]
        pool = self.spread.whiten(x, sets).reshape(len(sets), self.p, -1)
        gaps = np.full((len(sets), len(marks)), 1e6)
        for k in range(self.classes):
            gap = np.square(pool - mean[:, k, :, None]).sum(1)
            gaps = np.where(placed[:, k, None], np.minimum(gaps, gap), gaps)
        for k in range(self.classes):
            pick = (gaps / rng.exponential(size=len(marks))).argmax(1)
            mean[:, k] = np.where(placed[:, k, None], mean[:, k], pool[every, :, pick])
            gaps = np.minimum(gaps, np.square(pool - mean[:, k, :, None]).sum(1))
        return mean
