"""One face for SciPy's distributions: frozen or the newer kind, continuous or discrete."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from scipy import stats

from ..numerics.arrays import Array
from .frozen import MAX_SHAPE, Classic, Frozen, Normal


class Law:
    """A SciPy distribution of one feature or several, or a list of independent ones.

    If its arguments are arrays for `count` values of θ, it gives densities only.
    """

    def __init__(self, distribution: Any, name: str, count: int = 0) -> None:
        given = distribution if isinstance(distribution, list | tuple) else [distribution]
        self.parts = [_read(part, name, count) for part in given]

    @classmethod
    def stack(cls, laws: Sequence[Self]) -> Self:
        """The laws at several θ, as one."""
        whole = cls([], "")
        for parts in zip(*(law.parts for law in laws), strict=True):
            alike = len({part.kind for part in parts}) == 1
            whole.parts.append(type(parts[0]).stack(parts) if alike else _Each(parts))
        return whole

    @property
    def frozen(self) -> bool:
        """Whether the arguments can be read."""
        return all(isinstance(part, Frozen) for part in self.parts)

    def map(self, function: Callable[[Array], Array]) -> Self:
        """The law with `function` applied to each of its arguments, if it is `frozen`."""
        law = type(self)([], "")
        law.parts = [replace(p, arguments=list(map(function, p.arguments))) for p in self.parts]
        return law

    @property
    def varies(self) -> bool:
        """Whether the arguments differ by θ."""
        return any(part.varies for part in self.parts)

    @property
    def divisible(self) -> bool:
        """Whether `log_density` can be had for some of the θ alone."""
        return not any(isinstance(part, _Other) and part.varies for part in self.parts)

    @property
    def contracts(self) -> bool:
        """Whether θ that share their rows need no array with an axis of features."""
        return all(getattr(part, "contracts", False) for part in self.parts)

    @property
    def valid(self) -> Any:
        """Whether SciPy accepts the arguments, for each θ."""
        return np.all(np.broadcast_arrays(*(part.valid for part in self.parts)), 0)

    def log_density(self, x: Array, which: slice = slice(None)) -> Array:
        """The log density or mass of x, which is (..., features).

        If the law `varies`, x is (1 or thetas, rows, features), for the θ in `which`. If it
        `contracts` too, x may hold sets, to which those θ are dealt.
        """
        if len(self.parts) == 1:
            return np.asarray(self.parts[0].log_density(x, which))
        terms = (part.log_density(x[..., j : j + 1], which) for j, part in enumerate(self.parts))
        return np.asarray(sum(terms, next(terms)))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return (size, features)."""
        count = max(size, 2)  # SciPy drops the axis of a single draw
        draws = [np.reshape(part.draw(count, rng), (count, -1)) for part in self.parts]
        return np.asarray(np.hstack(draws) if draws[1:] else draws[0], dtype=float)[:size]

    @property
    def support(self) -> tuple[float, float]:
        """The range of a single feature."""
        low, high = self.parts[0].support
        return float(np.min(low)), float(np.max(high))


def _read(part: Any, name: str, count: int) -> Any:
    unfrozen = isinstance(part, type) or (callable(part) and getattr(part, "shapes", None))
    if unfrozen or not (hasattr(part, "logpdf") or hasattr(part, "logpmf")):
        raise ValueError(
            f"{name} must be a SciPy distribution, such as stats.norm(0, 1), not {part!r:.80}"
        )
    if isinstance(getattr(part, "dist", None), stats.rv_continuous | stats.rv_discrete):
        shapes, loc, scale = part.dist._parse_args(*part.args, **part.kwds)
        return Classic([_column(value, count) for value in (loc, scale, *shapes)], part.dist)
    if type(part).__name__ == "multivariate_normal_frozen" and not part.allow_singular:
        cov = np.asarray(part.cov, float)
        if part.dim > 8 and np.count_nonzero(cov) == part.dim:  # which saves a matrix product
            return Classic([part.mean[None], np.sqrt(np.diag(cov))[None]], stats.norm)
        return Normal([part.mean[None], cov[None]])
    return _Other(part, count)


def _column(value: Any, count: int) -> Array:
    """An argument as (thetas or 1, features or 1)."""
    array = np.asarray(value)
    if array.shape[1:] == (count, 1):  # a list of parameters, one for each feature
        return array[..., 0].T
    return array.reshape(count if count and array.ndim > 1 else 1, -1)


@dataclass
class _Other:
    """Any other law, through its public methods. It may have been made for `count` θ."""

    law: Any
    count: int
    kind = None

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Any:
        return parts[0] if all(part.law is parts[0].law for part in parts) else _Each(parts)

    @cached_property
    def support(self) -> tuple[Any, Any]:
        return self.law.support() if hasattr(self.law, "support") else (-np.inf, np.inf)

    @property
    def varies(self) -> bool:
        return self.count > 1 and np.ndim(self.support[0]) > 1

    @property
    def valid(self) -> Any:
        if type(self.law).__name__ == "dirichlet_frozen":
            return self.law.alpha.max() < MAX_SHAPE
        return ~np.isnan(self.support[0]).reshape(self.count if self.varies else 1, -1).any(1)

    def draw(self, count: int, rng: np.random.Generator) -> Any:
        if hasattr(self.law, "resample"):
            return self.law.resample(count, rng).T
        if hasattr(self.law, "sample"):
            return self.law.sample(count, rng=rng)
        return self.law.rvs(size=count, random_state=rng)

    def log_density(self, x: Array, which: slice) -> Array:
        law, kinds = self.law, {kind.__name__ for kind in type(self.law).__mro__}
        # The newer kind has both methods, and an infinite density at each atom if it is discrete.
        counts = not hasattr(law, "logpdf") or "DiscreteDistribution" in kinds
        method = law.logpmf if counts else law.logpdf
        if hasattr(law, "support"):
            values = method(x[..., 0]) if x.shape[-1] == 1 else method(x).sum(-1)
            return np.asarray(values if self.varies else values.reshape(x.shape[:-1]))
        rows = x.reshape(-1, x.shape[-1])
        inside = np.isfinite(rows).all(1)  # off their support, some laws raise
        if "dirichlet_frozen" in kinds:
            inside &= (rows > 0).all(1) & (rows <= 1).all(1) & (np.abs(rows.sum(1) - 1) < 1e-9)
            inside &= self.valid
        if "vonmises_fisher_frozen" in kinds:
            inside &= np.abs(np.linalg.norm(rows, axis=1) - 1) < 1e-9
        values = np.full(len(rows), -np.inf)
        if inside.any():
            as_columns = kinds & {"dirichlet_frozen", "gaussian_kde"}
            values[inside] = np.ravel(method(rows[inside].T if as_columns else rows[inside]))
        return values.reshape(x.shape[:-1])


@dataclass
class _Each:
    """Laws that share no form, one for each θ."""

    parts: Sequence[Any]
    varies = True

    @property
    def valid(self) -> Array:
        return np.array([np.all(part.valid) for part in self.parts])

    def log_density(self, x: Array, which: slice) -> Array:
        pairs = enumerate(self.parts[which])
        return np.array([part.log_density(x[g % len(x)], slice(None)) for g, part in pairs])


def draw_mixture(
    weights: Array, laws: list[Law], size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw classes by their weights, then each row's features from its class's law."""
    y = rng.choice(len(laws), size, p=weights / weights.sum())
    draws = [law.draw(int((y == k).sum()), rng) for k, law in enumerate(laws)]
    if len(widths := {part.shape[1] for part in draws}) > 1:
        raise ValueError(f"the classes differ in their number of features: {sorted(widths)}")
    x = np.empty((size, draws[0].shape[1]))
    for k, part in enumerate(draws):
        x[np.flatnonzero(y == k)] = part
    return x, y
