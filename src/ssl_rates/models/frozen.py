"""The SciPy laws whose arguments can be read, and so kept as arrays with a first axis for θ.

A batch of θ then costs a few passes of NumPy, and can be cut into blocks. The members used here
with an underscore are those by which SciPy's subclasses define a law.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
lazy from scipy import special, stats

from ..numerics.arrays import Array, inverse_root

# SciPy's public methods spend most of their time selecting elements. The subclass hooks of these
# laws are plain formulas, which broadcast; a test holds each against the public method.
PLAIN = frozenset({
    "bernoulli", "beta", "betabinom", "binom", "chi2", "expon", "gamma", "gennorm", "geom",
    "gumbel_l", "gumbel_r", "halfnorm", "invgamma", "invgauss", "laplace_asymmetric", "logistic",
    "lomax", "nbinom", "norm", "poisson", "vonmises", "weibull_min",
})  # fmt: skip

# These subtract log-gamma functions of a shape s, which rounds by 1e-16 s log s: 1e-4 at the limit.
_GAMMA_LAWS = frozenset({
    "beta", "betabinom", "betanbinom", "betaprime", "binom", "chi", "chi2", "dgamma", "erlang", "f",
    "gamma", "gengamma", "invgamma", "loggamma", "nakagami", "nbinom", "poisson",
})  # fmt: skip
MAX_SHAPE = 1e10

# SciPy draws these angles within one turn, which starts here whatever `loc` is.
_TURNS = {"vonmises": -np.pi, "wrapcauchy": 0.0}


def _some(values: Array, which: slice) -> Array:
    return values if len(values) == 1 else values[which]


def _joined(values: Sequence[Array]) -> Array:
    """Arguments at several θ as one array, with a single entry if they are all the same."""
    same = all(value is values[0] or np.array_equal(value, values[0]) for value in values)
    return values[0] if same else np.concatenate(values)


@dataclass
class Frozen:
    """A law whose `arguments` each have a first axis for θ, of length 1 if θ leaves it alone."""

    arguments: list[Array]

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.arguments for part in parts), strict=True)
        return replace(parts[0], arguments=[_joined(column) for column in columns])

    @property
    def varies(self) -> bool:
        return any(len(argument) > 1 for argument in self.arguments)


@dataclass
class Classic(Frozen):
    """A univariate law. Its `arguments` are loc, scale and the shapes, as columns."""

    dist: Any

    @cached_property
    def name(self) -> str:
        """SciPy's name for the law, or nothing for a user's own."""
        return str(self.dist.name) if type(self.dist).__module__.startswith("scipy.") else ""

    @property
    def kind(self) -> Any:
        shared = hasattr(stats, self.name)  # unlike a histogram, which holds data of its own
        return self.name if shared else id(self.dist), *(a.shape for a in self.arguments)

    @property
    def contracts(self) -> bool:
        return self.name == "norm" and max(a.shape[1] for a in self.arguments) > 2

    @cached_property
    def valid(self) -> Array:
        loc, scale, *shapes = self.arguments
        tests = [np.isfinite(loc), (scale > 0) & (scale < np.inf)]
        tests += [self.dist._argcheck(*np.broadcast_arrays(*shapes))] if shapes else []
        tests += [shape < MAX_SHAPE for shape in shapes if self.name in _GAMMA_LAWS]
        return np.asarray(reduce(np.logical_and, (np.atleast_2d(test).all(1) for test in tests)))

    @property
    def support(self) -> tuple[Any, Any]:
        if self.name in _TURNS:
            return _TURNS[self.name], _TURNS[self.name] + 2 * np.pi
        loc, scale, *shapes = self.arguments
        low, high = self.dist._get_support(*shapes)
        return loc + scale * low, loc + scale * high

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        loc, scale, *shapes = (argument[0] for argument in self.arguments)
        size = count, max(argument.shape[1] for argument in self.arguments)
        if not (scale > 0).all():
            raise ValueError(f"a scale must be positive, not {scale.min()}")
        plain = self.name in PLAIN and self.valid.all()
        x = (self.dist._rvs if plain else self.dist.rvs)(*shapes, size=size, random_state=rng)
        x = np.asarray(x, float) if (scale == 1).all() else x * scale
        x += loc
        return np.asarray(_wrapped(x, _TURNS[self.name]) if self.name in _TURNS else x)

    def log_density(self, x: Array, which: slice) -> Array:
        arguments = [_some(argument, which) for argument in self.arguments]
        if self.contracts and self.varies:
            loc, scale = arguments
            even = scale.shape[1] > 1 and (scale == scale[:, :1]).all()
            values = _independent_normals(x, loc, scale[:, :1] if even else scale)
        else:  # with features in front, NumPy's inner loops run along the rows
            shape = (-1, 1) if self.varies else (1,) * (x.ndim - 1)
            terms = self._terms(
                np.moveaxis(x, -1, 0), *(a.T.reshape(a.shape[1], *shape) for a in arguments)
            )
            values = terms[0] if len(terms) == 1 else terms.sum(0)
        if self.valid.all():
            return values
        valid = _some(self.valid, which)[:, None] if self.varies else False
        return np.where(valid, values, -np.inf)

    def factors(self, picks: Array, x: Array) -> Iterator[tuple[Array, Array]]:
        """`Family.factors` for each argument that moves. Slopes span its range over the θ."""
        runs = [argument[picks if len(argument) > 1 else [[0]],] for argument in self.arguments]
        first = [run[:, :1] for run in runs]
        for i, run in enumerate(runs):
            if (change := run - first[i]).any():
                ends = run.max(1, keepdims=True), run.min(1, keepdims=True)
                high, low = (self._terms(x, *first[:i], end, *first[i + 1 :]) for end in ends)
                slope = (high - low) / np.subtract(*ends)
                slope[~np.isfinite(slope)] = 0.0
                yield np.broadcast_to(change, (*picks.shape, x.shape[-1])), slope

    def _terms(self, x: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
        z = x - loc if loc.any() else x
        z = z / scale if (scale != 1).any() else z
        dist, counts = self.dist, hasattr(self.dist, "logpmf")
        inside: Any = True
        if self.name in _TURNS:
            z, inside = _wrapped(z, _TURNS[self.name]), _within(x, *self.support)
        if self.name in _FORMULAS:
            values = _FORMULAS[self.name](z, *shapes)
        elif self.name in PLAIN:
            values = (dist._logpmf if counts else dist._logpdf)(z, *shapes)
            if counts:
                inside = _within(z, *dist._get_support(*shapes)) & (z == np.floor(z))
            elif np.isfinite(dist.a):
                inside = dist._support_mask(z, *shapes)
        else:
            values = (dist.logpmf if counts else dist.logpdf)(z, *shapes)
        values = values - np.log(scale) if (scale != 1).any() else values
        values = values if np.all(inside) else np.where(inside, values, -np.inf)
        return np.broadcast_to(values, np.broadcast(x, loc, scale, *shapes).shape)


def _student(z: Array, df: Array) -> Array:
    df = np.minimum(df, 1e30)
    constant = np.log(special.poch(df / 2, 0.5) / np.sqrt(np.pi * df))
    return np.asarray(constant - (df + 1) / 2 * np.log1p(z * z / df))


def _lognormal(z: Array, s: Array) -> Array:
    log = np.log(z)
    return np.asarray(
        np.where(z > 0, -0.5 * (log / s) ** 2 - log - np.log(s * np.sqrt(2 * np.pi)), -np.inf)
    )


# SciPy takes the log of Laplace's density, which underflows, and is slow on the others.
_FORMULAS: dict[str, Any] = {
    "bernoulli": lambda z, p: np.where(z == 1, np.log(p), np.where(z == 0, np.log1p(-p), -np.inf)),
    "cauchy": lambda z: _student(z, np.ones(1)),
    "laplace": lambda z: np.log(0.5) - np.abs(z),
    "logistic": lambda z: (fall := -np.abs(z)) - 2 * np.log(1 + np.exp(fall)),
    "lognorm": _lognormal,
    "t": _student,
}


def _wrapped(angle: Array, start: float) -> Array:
    return np.asarray((angle - start) % (2 * np.pi) + start)


def _within(x: Array, low: Any, high: Any) -> Array:
    return np.asarray((low <= x) & (x <= high))


def _independent_normals(x: Array, loc: Array, scale: Array) -> Array:
    """Σ log N(x; loc, scale²) by matrix products, so that no array has θ, rows and features.

    The θ are dealt to the sets of x in equal runs.
    """
    count, (sets, rows, features) = max(len(loc), len(scale), len(x)), x.shape
    loc = np.broadcast_to(loc, (count, features)).reshape(sets, -1, features)
    precision = np.broadcast_to(scale**-2.0, (count, scale.shape[1])).reshape(*loc.shape[:2], -1)
    if not np.vecdot(precision * loc, loc).max() < 1e3:  # expand nearer, or the square would cancel
        center = np.median(loc[:, :: 1 + loc.shape[1] // 8], 1, keepdims=True)
        x, loc = x - center, loc - center
    if scale.shape[1] == 1:
        square = precision * np.einsum("srf,srf->sr", x, x)[:, None]
    else:
        square = precision @ np.square(x).mT
    constant = features * np.log(2 * np.pi / precision).mean(2) + np.vecdot(precision * loc, loc)
    square += constant[..., None]
    return np.asarray((precision * loc) @ x.mT - 0.5 * square).reshape(count, rows)


class Normal(Frozen):
    """`multivariate_normal`, which SciPy cannot freeze for many θ: a mean and a covariance."""

    support = -np.inf, np.inf

    @property
    def kind(self) -> Any:
        return self.arguments[0].shape

    @property
    def contracts(self) -> bool:
        return len(self.arguments[1]) == 1

    @cached_property
    def _frame(self) -> Array:
        return inverse_root(self.arguments[1]).mT

    @property
    def valid(self) -> Array:
        return np.asarray(np.isfinite(self._frame).all((1, 2)))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        mean, (covariance,) = self.arguments
        z = rng.standard_normal((count, mean.size))
        return np.asarray(mean + z @ np.linalg.cholesky(covariance).T)

    def log_density(self, x: Array, which: slice) -> Array:
        mean, frame = _some(self.arguments[0], which), _some(self._frame, which)
        log_det = np.log(np.einsum("tii->ti", frame)).sum(1, keepdims=True)
        rows = x if self.varies else x.reshape(1, -1, x.shape[-1])
        if len(frame) == 1:
            z, loc = rows @ frame[0], mean @ frame[0]
        else:
            z, loc = (rows - mean[:, None]) @ frame, np.zeros((1, 1))
        values = _independent_normals(z, loc, np.ones((1, 1))) + log_det
        return np.asarray(values if self.varies else values.reshape(x.shape[:-1]))
