"""One face for SciPy's distributions: frozen or the newer kind, continuous or discrete."""

from typing import Any

import numpy as np

from ..numerics.arrays import Array


class Law:
    """A SciPy distribution of one feature or several, or a list of independent ones."""

    def __init__(self, distribution: Any, name: str) -> None:
        self.parts = (
            list(distribution) if isinstance(distribution, list | tuple) else [distribution]
        )
        for part in self.parts:
            unfrozen = isinstance(part, type) or (callable(part) and getattr(part, "shapes", None))
            if unfrozen or not (hasattr(part, "logpdf") or hasattr(part, "logpmf")):
                raise ValueError(
                    f"{name} must be a SciPy distribution, such as stats.norm(0, 1), "
                    f"not {part!r:.80}"
                )
        self.joint = not hasattr(self.parts[0], "support")  # as multivariate_normal is

    def log_density(self, x: Array) -> Array:
        """The log density or mass of each row; parameters that are columns add a first axis."""
        if len(self.parts) > 1:
            return np.asarray(sum(_log_density(p, x[:, j]) for j, p in enumerate(self.parts)))
        if x.shape[1] == 1:
            return _log_density(self.parts[0], x[:, 0])
        values = _log_density(self.parts[0], x)
        return values.reshape(len(x)) if self.joint else np.asarray(values.sum(-1))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return (size, features)."""
        return np.hstack([_draw(part, size, rng) for part in self.parts], dtype=float)

    @property
    def support(self) -> tuple[float, float]:
        """The range of a single feature."""
        low, high = (-np.inf, np.inf) if self.joint else self.parts[0].support()
        return float(np.min(low)), float(np.max(high))


def _log_density(part: Any, x: Array) -> Array:
    # The newer kind has both methods, and an infinite density at each atom if it is discrete.
    discrete = hasattr(part, "logpmf") and (
        not hasattr(part, "logpdf")
        or any(kind.__name__ == "DiscreteDistribution" for kind in type(part).__mro__)
    )
    return np.atleast_1d(part.logpmf(x) if discrete else part.logpdf(x))


def _draw(part: Any, size: int, rng: np.random.Generator) -> Array:
    count = max(size, 2)  # SciPy drops the axis of a single draw
    if not hasattr(part, "rvs"):
        draws = part.sample(count, rng=rng)
    elif hasattr(part, "support"):
        draws = part.rvs(size=(count, *np.shape(part.support()[0])), random_state=rng)
    else:
        draws = part.rvs(size=count, random_state=rng)
    return np.reshape(draws, (count, -1))[:size]


def draw_mixture(
    weights: Array, laws: list[Law], size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw classes by their weights, then each row's features from its class's law."""
    y = rng.choice(len(laws), size, p=weights / weights.sum())
    draws = [law.draw(int((y == k).sum()), rng) for k, law in enumerate(laws)]
    if len(widths := {part.shape[1] for part in draws}) > 1:
        raise ValueError(f"the classes differ in their number of features: {sorted(widths)}")
    x = np.empty((size, draws[0].shape[1]))
    x[np.argsort(y, kind="stable")] = np.vstack(draws)
    return x, y
