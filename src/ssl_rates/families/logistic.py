"""`LogisticModel`: the contrast, where the law of x says nothing about the classifier."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit
lazy from scipy.linalg import block_diag

from ..models.discriminant import discriminant_frame, level_for, reduced_rule
from ..models.family import MAX_FEATURES, Nodes
from ..models.parameters import Covariance, Interval
from ..models.rows import Fits, Rows
from ..models.space import Theta, Thetas, block_diagonal
from ..numerics.arrays import Array, inverse_root, quiet
from ..numerics.checks import size as whole
from ..numerics.quadrature import MAX_GRID_DIMENSION, normal_rule
from .gaussian_prior import log_covariance_prior, log_mean_prior, log_student, root_at
from .normal import (
    Normals,
    congruence,
    correlated,
    linear_terms,
    log_det,
    moments,
    normal_information,
    normal_scores,
)
from .spread import Spread, refuse
from .tiled import Tiled, softplus_sum

_PRIOR_SCALE = 2.5  # in log odds, and in log odds per standard deviation
_WAY_OUT = "label more rows, drop features, or use BayesMixture"


class LogisticModel(Tiled):
    """Normal features, and a label whose log odds are linear in them.

    The features have `mean` and `covariance`. The log odds of class 1 against class 0 are
    ``log_odds + (x - mean) @ coefficients``, so `log_odds` does not depend on the origin of x.
    The law of x says nothing of the classifier, and unlabeled data buys nothing.

    Examples
    --------
    >>> theta = {"mean": [0], "covariance": [[1]], "log_odds": 0.5, "coefficients": [2]}
    >>> sr.exchange_rate(sr.LogisticModel(1), theta, n=100, m=1000)
    inf
    """

    classes = (0, 1)
    unimodal = True

    def __init__(self, n_features: int) -> None:
        self._p = p = whole("n_features", n_features, 1, MAX_FEATURES)
        self.width = 1 + p
        self.bounds = {
            "mean": Interval(shape=(p,)),
            "covariance": Covariance((p, p)),
            "log_odds": Interval(),
            "coefficients": Interval(shape=(p,)),
        }

    def __repr__(self) -> str:
        return f"LogisticModel({self._p})"

    @cached_property
    def discrete(self) -> Array:
        return np.zeros(self._p, bool)

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        x = _place(theta, rng.standard_normal((size, self._p)))
        return x, (rng.logistic(size=size) < _odds_at(theta, x)).astype(int)

    def _normals(self, thetas: Thetas) -> Normals:
        if self not in thetas.memo:
            parts = thetas["mean"][:, None, None], thetas["covariance"][:, None, None]
            thetas.memo[self] = Normals(np.zeros((thetas.count, 1)), *parts)
        normals: Normals = thetas.memo[self]
        return normals

    def fill(self, thetas: Thetas, own: slice, x: Array, out: Array) -> None:
        self._normals(thetas).fill(own, x, out[:1])
        odds = _odds(thetas.take(own), x)
        out[0] -= np.log1p(np.exp(-np.abs(odds)))
        np.add(out[0], np.minimum(odds, 0), out=out[1])
        out[0] -= np.maximum(odds, 0)
        np.fmax(out, -np.inf, out=out)

    def labeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        sums = moments(rows.x, rows.counts, (1, self._p))
        center, beta = sums[1], thetas["coefficients"]
        gap = center.repeat(thetas.count // len(center), 0) - thetas["mean"]
        natural = np.column_stack([thetas["log_odds"] + np.einsum("gi,gi->g", gap, beta), beta])

        def terms(group: slice, here: Rows) -> Array:
            sign = 1 - 2 * here.y[..., None, :]
            return np.asarray(linear_terms(here.x.mT - center[group, :, None]) * sign)

        total = self._normals(thetas).log_sum(0, sums)
        return np.asarray(total - softplus_sum(natural, rows, terms))

    def unlabeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        return self._normals(thetas).log_sum(0, moments(rows.x, rows.counts, (1, self._p)))

    @quiet
    def default_log_prior(self, name: str, u: Array) -> Array:
        kind, own = self.bounds["covariance"], u[:, self.space.slices[name]]
        if name == "log_odds":
            return log_student(np.square(own[:, 0]), 1, _PRIOR_SCALE)
        root = root_at(u[:, self.space.slices["covariance"]], 1, self._p)
        if name == "mean":
            value = log_mean_prior(own[:, None, None], root)
        elif name == "covariance":
            value = log_covariance_prior(root) + kind.log_jacobian(own)
        else:
            covariance = kind.constrain(u[:, self.space.slices["covariance"]])
            square = np.einsum("gi,gij,gj->g", own, covariance, own)
            value = log_student(square, self._p, _PRIOR_SCALE) - log_det(root)[:, 0]
        return np.where(np.isfinite(value), value, -np.inf)

    def scores(self, theta: Theta, x: Array, y: Array) -> Array:
        deviation, sign = x - theta["mean"], 2 * y - 1
        residual = (sign * expit(-sign * _odds_at(theta, x)))[:, None]
        of_mean, of_spread = normal_scores(deviation, theta["covariance"][None])
        of_mean = of_mean - residual * theta["coefficients"]
        return np.hstack([of_mean, of_spread, residual, residual * deviation])

    def nodes(self, theta: Theta, level: int) -> Nodes | None:
        if self._p == 1:
            return None
        z, weight = normal_rule(self._p, level)
        return Nodes(_place(theta, z), weight, self._p <= MAX_GRID_DIMENSION)

    def hessian_nodes(self, theta: Theta, level: int) -> Nodes | None:
        if self._p == 1:
            return None
        slope = theta["coefficients"] @ np.linalg.cholesky(theta["covariance"])
        level += level_for(1 / np.clip(np.linalg.norm(slope), 1, 100), 1)
        z, weight = reduced_rule(*discriminant_frame(slope[None]), level)
        return Nodes(_place(theta, z), weight)

    def standardize(self, theta: Theta) -> tuple[Theta, Array, Array] | None:
        """The same problem on uncorrelated features, and the Jacobians to it and back."""
        if not correlated(theta["covariance"]):
            return None
        frame, root = inverse_root(theta["covariance"]), np.linalg.cholesky(theta["covariance"])
        forth, back = (
            block_diag(a, congruence(a), [1.0], b.T) for a, b in ((frame, root), (root, frame))
        )
        values = np.zeros(self._p), np.eye(self._p), theta["log_odds"], theta["coefficients"] @ root
        return dict(zip(self.bounds, values, strict=True)), forth, back

    def _marginal_information(self, thetas: Thetas) -> Array:
        blind = np.zeros((thetas.count, self._p + 1, self._p + 1))
        return block_diagonal(*normal_information(thetas["covariance"]), blind)

    @quiet
    def joint_information(self, thetas: Thetas) -> Array:
        beta, covariance, p = thetas["coefficients"], thetas["covariance"], self._p
        pull = np.einsum("gij,gj->gi", covariance, beta)
        slope = np.sqrt(np.maximum((pull * beta).sum(1, keepdims=True), 1e-300))
        # With the log odds a + slope t, E[p(0 | x) p(1 | x) tᵏ] by the trapezoid rule.
        a, reach = thetas["log_odds"][:, None], np.minimum(9.0, 80 / slope)
        t = np.clip(-a / slope, -slope, slope) + reach * np.linspace(-1, 1, 321)
        log_doubt = _log_expit(a + slope * t) + _log_expit(-a - slope * t)
        mass = np.exp(log_doubt - t**2 / 2) * reach / 160 / np.sqrt(2 * np.pi)
        m0, m1, m2 = ((mass * t**k).sum(1)[:, None, None] for k in range(3))
        axis = (pull / slope)[:, None]
        spreads = m0 * covariance + (m2 - m0) * axis.mT * axis
        table = np.block([[m0, m1 * axis], [m1 * axis.mT, spreads]])
        # The gradient of the log odds in θ, as a linear function of (1, x − mean).
        gradient = np.zeros((thetas.count, self.space.size, p + 1))
        gradient[:, :p, 0], gradient[:, -p - 1 :] = -beta, np.eye(p + 1)
        return np.asarray(self._marginal_information(thetas) + gradient @ table @ gradient.mT)

    def information(self, theta: Theta) -> tuple[Array, Array]:
        thetas = Thetas.of(theta)
        return self.joint_information(thetas)[0], self._marginal_information(thetas)[0]

    def fit(self, labeled: Rows, unlabeled: Rows, start: Thetas | None) -> Fits:
        """The likelihood has one peak, so `start` is not needed."""
        whole, own, counted = Spread(labeled, unlabeled), Spread(labeled), labeled.counts > 0
        lopsided = ~((counted & (labeled.y == 0)).any(1) & (counted & (labeled.y == 1)).any(1))
        faults = {
            s: f"too few labeled rows: a hyperplane separates any {own.rows[s]} rows of {self._p} "
            f"features; {_WAY_OUT}"
            for s in np.flatnonzero(own.rows <= self.width).tolist()
        }
        faults |= own.faults(where=" among the labeled rows") | whole.faults()
        for s in np.flatnonzero(lopsided).tolist():
            faults[s] = "a class has no labeled row; label one of each, or use BayesMixture"
        design = linear_terms(own.whiten(labeled.x)[:, 0])
        signed = np.where(counted[:, None], design * (2 * labeled.y[..., None, :] - 1), 0.0)
        beta, converged = _regress(signed, labeled.counts / labeled.sizes[:, None], faults)
        coefficients = (beta[:, None, 1:] @ own.frame[:, 0])[:, 0]
        log_odds = beta[:, 0] + np.vecdot(whole.center - own.center, coefficients)
        values = whole.center, whole.covariance[:, 0], log_odds, coefficients
        return Fits(Thetas(zip(self.bounds, values, strict=True)), converged, faults)

    @quiet
    def check_data(self, labeled: Rows, unlabeled: Rows, columns: Sequence[str]) -> None:
        refuse(Spread(labeled, unlabeled).faults(columns))

    def moved(self, thetas: Thetas, own: dict[str, Array]) -> Thetas:
        """A new `mean` moves the features alone: the log odds at each x stay as they were."""
        new = super().moved(thetas, own)
        if "log_odds" not in own:
            shift = ((new["mean"] - thetas["mean"]) * new["coefficients"]).sum(-1)
            new["log_odds"] = new["log_odds"] + shift
        return new


def _place(theta: Theta, z: Array) -> Array:
    return np.asarray(theta["mean"] + z @ np.linalg.cholesky(theta["covariance"]).T)


def _odds_at(theta: Theta, x: Array) -> Array:
    return np.asarray(theta["log_odds"] + (x - theta["mean"]) @ theta["coefficients"])


def _odds(thetas: Thetas, x: Array) -> Array:
    """The log odds as (sets, θ in each set, rows), about a central mean so that nothing cancels."""
    beta, mean = (thetas[k].reshape(len(x), -1, x.shape[2]) for k in ("coefficients", "mean"))
    some = np.sort(mean[:, :: 1 + mean.shape[1] // 16], 1)
    origin = some[:, None, (some.shape[1] - 1) // 2]
    odds = beta @ (x - origin).mT
    odds += (thetas["log_odds"].reshape(len(x), -1) + np.vecdot(origin - mean, beta))[..., None]
    return np.asarray(odds)


def _regress(signed: Array, weight: Array, faults: dict[int, str]) -> tuple[Array, Array]:
    """Maximize Σ weight log σ(β · signed) in each set, by Newton's method with step halving.

    `signed` is (sets, terms, rows). Sets in `faults` are left out, and separated ones join them.
    """
    beta, converged = np.zeros(signed.shape[:2]), np.zeros(len(signed), bool)
    live = np.delete(np.arange(len(signed)), list(faults))
    for _ in range(100):
        if not len(live):
            break
        rows, share = signed[live], weight[live]
        margin = (beta[live, None] @ rows)[:, 0]
        miss = share / (1 + np.exp(margin))
        root = inverse_root((rows * (miss / (1 + np.exp(-margin)))[:, None]) @ rows.mT)
        step = (root.mT @ (root @ (rows @ miss[..., None])))[..., 0]
        change = (step[:, None] @ rows)[:, 0]
        converged[live] = np.abs(step).max(1) < 1e-7 * (1 + np.abs(beta[live]).max(1))
        # A direction that worsens no row's margin can be followed for ever.
        bounded = (change.min(1) < -1e-9 * change.max(1)) & ((margin <= 0) & (share > 0)).any(1)
        for s in live[~converged[live] & ~bounded].tolist():
            faults[s] = (
                "a hyperplane separates the labeled classes, so the likelihood has no maximum; "
                + _WAY_OUT
            )
        floor = np.vecdot(share, _log_expit(margin)) - 1e-14
        while (far := bounded & (np.vecdot(share, _log_expit(margin + change)) < floor)).any():
            step[far], change[far] = step[far] / 2, change[far] / 2
        beta[live] += step
        live = live[bounded & ~converged[live]]
    return beta, converged


def _log_expit(odds: Array) -> Array:
    """As in SciPy, but several times as fast."""
    return np.asarray(np.minimum(odds, 0) - np.log1p(np.exp(-np.abs(odds))))
