"""`GaussianMixture`: normal classes, as in linear and quadratic discriminant analysis."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
lazy from scipy.linalg import block_diag

from ..models.discriminant import Discriminant, reduced_rule
from ..models.family import MAX_CLASSES, MAX_FEATURES, Nodes
from ..models.parameters import Covariance, Interval, Simplex
from ..models.rows import Fits, Rows
from ..models.space import Theta, Thetas, block_diagonal
from ..numerics.arrays import Array, inverse_root, laid_out, quiet, times
from ..numerics.checks import size as whole
from ..numerics.quadrature import MAX_GRID_DIMENSION, normal_rule
from .gaussian_em import GaussianProblem
from .gaussian_prior import TAIL, log_covariance_prior, log_mean_prior, root_at
from .normal import (
    Normals,
    congruence,
    correlated,
    moments,
    normal_information,
    normal_scores,
)
from .spread import Spread, refuse
from .tiled import Tiled
from .two_classes import missing_of_normals


class GaussianMixture(Tiled):
    """Class k has probability ``weights[k]``, and normal features about ``means[k]``.

    Parameters
    ----------
    n_classes, n_features : int
        K and p. The classes are 0 to K − 1, or the sorted labels of the data in a fit.
    covariance_type : {"tied", "diag", "full"}
        As in scikit-learn, `covariances` is then (p, p), (K, p) or (K, p, p).

    Examples
    --------
    >>> theta = {"weights": [0.5, 0.5], "means": [[-1], [1]], "covariances": [[1]]}
    >>> sr.fisher_information(sr.GaussianMixture(2, 1), theta).spectrum.round(4)
    array([0.1008, 0.2017, 1.    , 1.    ])
    """

    def __init__(self, n_classes: int, n_features: int, covariance_type: str = "tied") -> None:
        k = whole("n_classes", n_classes, 2, MAX_CLASSES)
        p = whole("n_features", n_features, 1, MAX_FEATURES)
        kinds = {
            "tied": Covariance((p, p)),
            "diag": Interval(0.0, np.inf, (k, p)),
            "full": Covariance((k, p, p)),
        }
        if not isinstance(covariance_type, str) or covariance_type not in kinds:
            raise ValueError(
                f"covariance_type must be 'tied', 'diag' or 'full', not {covariance_type!r:.80}"
            )
        self.n_classes, self.covariance_type, self.classes = k, covariance_type, tuple(range(k))
        self.bounds = {
            "weights": Simplex((k,)),
            "means": Interval(shape=(k, p)),
            "covariances": kinds[covariance_type],
        }
        self._tied, self._diagonal = covariance_type == "tied", covariance_type == "diag"
        self._shape = (p, 1) if self._diagonal else (1, p)
        self.width = 1 + (p if self._tied else p * (self._shape[1] + 3) // 2)

    def __repr__(self) -> str:
        return f"GaussianMixture({self.n_classes}, {self.n_features}, {self.covariance_type!r})"

    @cached_property
    def discrete(self) -> Array:
        return np.zeros(self._shape[0] * self._shape[1], bool)

    def _blocks(self, covariances: Array, *lead: int) -> Array:
        """Covariances as (*lead, classes or 1, blocks, q, q)."""
        shape = (*lead, 1 if self._tied else self.n_classes, *self._shape, self._shape[1])
        return np.reshape(covariances, shape)

    def _normals(self, thetas: Thetas) -> Normals:
        if self not in thetas.memo:
            means = thetas["means"].reshape(thetas.count, self.n_classes, *self._shape)
            covariances = self._blocks(thetas["covariances"], thetas.count)
            thetas.memo[self] = Normals(np.log(thetas["weights"]), means, covariances)
        normals: Normals = thetas.memo[self]
        return normals

    def place(self, theta: Theta, k: int, z: Array) -> Array:
        """The rows of class k that stand at the standard normal rows `z`."""
        root = np.linalg.cholesky(self._blocks(theta["covariances"])[0 if self._tied else k])
        columns = times(root, z.T.reshape(*self._shape, len(z)))
        return np.asarray(theta["means"][k] + columns.reshape(z.shape[::-1]).T)

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        y = np.searchsorted(np.cumsum(theta["weights"][:-1]), rng.random(size), side="right")
        x = rng.standard_normal((size, self.n_features))
        for k in range(self.n_classes):
            rows = np.flatnonzero(y == k)
            x[rows] = self.place(theta, k, x.take(rows, 0))
        return x, y

    def fill(self, thetas: Thetas, own: slice, x: Array, out: Array) -> None:
        self._normals(thetas).fill(own, x, out)

    def labeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        normals, total = self._normals(thetas), np.zeros(thetas.count)
        for k in range(self.n_classes):
            own = replace(rows, counts=rows.counts * (rows.y == k)).occupied()
            total += normals.log_sum(k, moments(own.x, own.counts, self._shape))
        return total

    def unlabeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        each = thetas.count // len(rows.counts)
        if self.n_classes > 2 or not (self._tied or each > self._shape[1] // 2):
            return super().unlabeled_sum(thetas, rows)
        total, far = self._normals(thetas).log_sum_of_pair(rows)
        if far.any():
            own = far.repeat(each)
            total[own] = super().unlabeled_sum(thetas.take(own), rows.take(far))
        return total

    @quiet
    def default_log_prior(self, name: str, u: Array) -> Array:
        if name == "weights":
            return super().default_log_prior(name, u)
        kind, own = self.bounds["covariances"], u[:, self.space.slices["covariances"]]
        if self._diagonal:
            root = np.exp(-0.5 * laid_out(self._blocks(own, len(u))))
        else:
            root = root_at(own, 1 if self._tied else self.n_classes, self.n_features)
        if name == "covariances":
            value = log_covariance_prior(root) + kind.log_jacobian(own)
        else:
            means = u[:, self.space.slices["means"]].reshape(len(u), self.n_classes, *self._shape)
            value = log_mean_prior(means, root)
        return np.asarray(np.where(np.isfinite(value), value, -np.inf))

    def scores(self, theta: Theta, x: Array, y: Array) -> Array:
        out, where = np.zeros((len(x), self.space.size)), self.space.slices
        out[:, where["weights"]] = self.bounds["weights"].log_slopes(theta["weights"])[y]
        covariances = self._blocks(theta["covariances"])
        for k in range(self.n_classes):
            rows, own = np.flatnonzero(y == k), 0 if self._tied else k
            parts = normal_scores(x[rows] - theta["means"][k], covariances[own])
            for name, index, part in zip(("means", "covariances"), (k, own), parts, strict=True):
                start = where[name].start + index * part.shape[1]
                out[rows, start : start + part.shape[1]] = part
        return out

    def nodes(self, theta: Theta, level: int) -> Nodes | None:
        p = self.n_features
        if p == 1:
            return None
        rules = [normal_rule(p, level, k) for k in range(self.n_classes)]
        return self._by_class(theta, rules, exact=p <= MAX_GRID_DIMENSION)

    def hessian_nodes(self, theta: Theta, level: int) -> Nodes | None:
        known = self.discriminant(theta)
        if known is None or known.rank > 2 or self.n_features == 1:
            return None
        rule = reduced_rule(known.basis, known.rank, level + known.level(8) * (known.rank == 1))
        return self._by_class(theta, [rule] * self.n_classes, exact=True)

    def _by_class(self, theta: Theta, rules: list[tuple[Array, Array]], *, exact: bool) -> Nodes:
        x = [self.place(theta, k, z) for k, (z, _) in enumerate(rules)]
        mass = [share * weight for share, (_, weight) in zip(theta["weights"], rules, strict=True)]
        return Nodes(np.vstack(x), np.concatenate(mass), exact)

    def discriminant(self, theta: Theta) -> Discriminant | None:
        """The classes in their discriminant coordinates, if the covariance is tied."""
        if not self._tied:
            return None
        moved = {**theta, "means": theta["means"] - theta["means"][0]}
        return Discriminant(
            theta["weights"],
            moved["means"] @ inverse_root(theta["covariances"]).T,
            lambda z, k: self.scores(moved, self.place(moved, 0, z), np.full(len(z), k)),
            lambda z: self.place(theta, 0, z),
        )

    def standardize(self, theta: Theta) -> tuple[Theta, Array, Array] | None:
        """The same problem on uncorrelated features, and the Jacobians to it and back."""
        covariances, k = theta["covariances"], self.n_classes
        pooled = covariances if self._tied else np.tensordot(theta["weights"], covariances, 1)
        if self._diagonal or not correlated(pooled):
            return None
        frame = inverse_root(pooled)
        white = frame @ covariances @ frame.T
        means = (theta["means"] - theta["means"][0]) @ frame.T
        forth, back = (
            block_diag(np.eye(k - 1), *[a] * k, *[congruence(a)] * (1 if self._tied else k))
            for a in (frame, np.linalg.cholesky(pooled))
        )
        return {**theta, "means": means, "covariances": (white + white.mT) / 2}, forth, back

    def joint_information(self, thetas: Thetas) -> Array:
        weights = thetas["weights"][:, :, None, None, None]
        of_means, of_spreads = normal_information(self._blocks(thetas["covariances"], thetas.count))
        of_weights = self.bounds["weights"].information(thetas["weights"])
        parts = of_weights, weights * of_means, of_spreads if self._tied else weights * of_spreads
        return block_diagonal(*parts)

    def information(self, theta: Theta) -> tuple[Array, Array] | None:
        known = self.discriminant(theta)
        if known is not None and known.gridded:
            missing = known.missing_information(max(4, known.level(13)))[0]
        elif self.n_classes == 2 and self.n_features > MAX_GRID_DIMENSION:
            theta = {**theta, "means": theta["means"] - theta["means"][0]}
            means = theta["means"].reshape(2, *self._shape)
            parts = theta["weights"], means, self._blocks(theta["covariances"])
            missing = missing_of_normals(*parts, partial(self.score_gap, theta))
        else:
            return None
        joint = self.joint_information(Thetas.of(theta))[0]
        return joint, joint - missing

    def fit(self, labeled: Rows, unlabeled: Rows, start: Thetas | None) -> Fits:
        problem = GaussianProblem(labeled, unlabeled, self.n_classes, self.covariance_type)
        first = None
        if start:
            covariances = self._blocks(start["covariances"], start.count)
            first = problem.natural(start["weights"], start["means"], covariances)
        statistics, converged = problem.maximize(first)
        weights, means, covariances = problem.parameters(statistics)
        covariances = covariances.reshape(-1, *self.bounds["covariances"].shape)
        thetas = Thetas(weights=weights, means=means, covariances=covariances)
        return Fits(thetas, converged, problem.faults)

    def relabel(self, thetas: Thetas, order: Sequence[int]) -> Thetas:
        shared = {"covariances"} if self._tied else set()
        return Thetas({k: v if k in shared else v[:, list(order)] for k, v in thetas.items()})

    @quiet
    def check_data(self, labeled: Rows, unlabeled: Rows, columns: Sequence[str]) -> None:
        refuse(Spread(labeled, unlabeled, diagonal=self._diagonal).faults(columns))
        # The prior carries a class that has few rows, but not many rows with no spread. Unlabeled
        # rows may supply the spread that labeled ones lack.
        for rows in map(labeled.one, np.flatnonzero(unlabeled.sizes == 0).tolist()):
            present, first, member = np.unique(rows.y, return_index=True, return_inverse=True)
            if self._tied and len(rows.x) >= self.n_classes + self._shape[1] + TAIL:
                # Differences from one row of each class span what the deviations from its mean do.
                within = replace(rows, x=rows.x - rows.x[first[member]])
                refuse(Spread(within).faults(columns, " within each class"))
            for k in () if self._tied else present:
                own, where = rows.part(rows.y == k), f" within class {k} (counting from 0)"
                if len(own.x) > (self.n_classes - 1) * (self._shape[1] + 2):
                    refuse(Spread(own, diagonal=self._diagonal).faults(columns, where))
