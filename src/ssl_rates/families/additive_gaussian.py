"""The paper's second example: a real label seen through Gaussian noise."""

from functools import cached_property

import numpy as np
from scipy.special import log_expit

from ..models.family import Family, Nodes, dealt
from ..models.parameters import Interval
from ..models.rows import Rows
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, quiet
from ..numerics.quadrature import hermite
from .normal import moments


class AdditiveGaussian(Family):
    """X = Y + Z, with Y ~ N(0, sigma2) and Z ~ N(mu, 1) independent.

    The default prior is flat in mu, and uniform in sigma2 / (1 + sigma2), which is the share of
    the variance of X that comes from Y.

    Examples
    --------
    >>> sr.fisher_information(sr.AdditiveGaussian(), {"mu": 0, "sigma2": 1}).spectrum.round(6)
    array([0.25, 0.5 ])
    """

    bounds = {"mu": (-np.inf, np.inf), "sigma2": (0.0, np.inf)}
    unimodal = True

    @cached_property
    def discrete(self) -> Array:
        return np.array([False])

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        y = rng.normal(0, np.sqrt(theta["sigma2"]), size)
        return rng.normal(y + theta["mu"])[:, None], y

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        mu, variance = thetas["mu"][:, None], thetas["sigma2"][:, None]
        y = dealt(y, thetas.count)
        total = np.square(dealt(x[..., 0], thetas.count) - mu - y)
        total += y**2 / variance
        total += np.log(4 * np.pi**2 * variance)
        return np.asarray(np.multiply(total, -0.5, out=total))

    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        mu, variance = thetas["mu"][:, None], 1 + thetas["sigma2"][:, None]
        total = np.square(dealt(x[..., 0], thetas.count) - mu)
        total *= -0.5 / variance
        return np.asarray(np.subtract(total, 0.5 * np.log(2 * np.pi * variance), out=total))

    @quiet
    def log_sum(self, thetas: Thetas, rows: Rows, *, labeled: bool) -> Array:
        """By sufficient statistics: Y, Z and the unlabeled X are three normal samples."""
        mu, variance = (thetas[name].reshape(len(rows.counts), -1) for name in ("mu", "sigma2"))
        if labeled:
            total = _log_normal(rows.y, rows.counts, 0.0, variance)
            total += _log_normal(rows.x[..., 0] - rows.y, rows.counts, mu, 1.0)
        else:
            total = _log_normal(rows.x[..., 0], rows.counts, mu, 1 + variance)
        return np.asarray(np.fmax(total.ravel(), -np.inf))

    def label_rule(self, thetas: Thetas, x: Array, level: int = 0) -> tuple[Array, Array]:
        share = (thetas["sigma2"] / (1 + thetas["sigma2"]))[:, None]
        z, weight = (v[:, None, None] for v in hermite(_count(level)))
        y = share * (dealt(x[..., 0], thetas.count) - thetas["mu"][:, None]) + np.sqrt(share) * z
        return y, np.log(weight) + self.log_marginal(thetas, x)

    def default_log_prior(self, name: str, u: Array) -> Array:
        if name == "sigma2" and self.space.parameters[name] == Interval(0.0):
            return np.asarray(
                log_expit(own := u[:, self.space.slices[name].start]) + log_expit(-own)
            )
        return super().default_log_prior(name, u)

    def scores(self, theta: Theta, x: Array, y: Array) -> Array:
        variance = theta["sigma2"]
        return np.stack([x[:, 0] - theta["mu"] - y, (y**2 / variance - 1) / (2 * variance)], 1)

    def nodes(self, theta: Theta, level: int) -> Nodes:
        z, weight = hermite(_count(level))
        return Nodes(theta["mu"] + np.sqrt(1 + theta["sigma2"]) * z[:, None], weight)

    def joint_information(self, thetas: Thetas) -> Array:
        diagonal = np.stack([np.ones(thetas.count), 0.5 / thetas["sigma2"] ** 2], 1)
        return np.asarray(diagonal[:, :, None] * np.eye(2))

    def information(self, theta: Theta) -> tuple[Array, Array]:
        total = 1 + theta["sigma2"]
        return self.joint_information(Thetas.of(theta))[0], np.diag([1 / total, 0.5 / total**2])


def _count(level: int) -> int:
    return 2 * int(4 * 1.5**level)


def _log_normal(
    values: Array, counts: Array, mean: Array | float, variance: Array | float
) -> Array:
    count, center, first, second = (
        part.reshape(-1, 1) for part in moments(values[..., None], counts, (1, 1))
    )
    gap = center - mean
    squares = second + gap * (2 * first + count * gap)
    return np.asarray(
        np.where(count > 0, -0.5 * (squares / variance + count * np.log(2 * np.pi * variance)), 0)
    )
