"""`Normals`: batches of normal mixtures, with covariances shrunk so that any table has a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax
lazy from scipy.spatial.distance import cdist

from ..families.normal import coefficients, log_det, monomials, pairs
from ..numerics.arrays import Array, inverse_root, times

type Shape = Literal["diagonal", "tied", "full"]

_STEPS = 6  # of EM. It stays near its start, which under a wrong model is the better place


@dataclass(frozen=True)
class Normals:
    """The coefficients of log p(x, component), as (mixtures, components, monomials)."""

    natural: Array
    shape: Shape

    @classmethod
    def steps(cls, z: Array, shape: Shape, counts: Array, free: slice) -> Iterator[Normals]:
        """Yield the fit to `counts`, as (mixtures, components, rows), and then each step of EM.

        The rows in the slice `free` are shared out anew at each step.
        """
        # Single precision halves the time of the two products, which take most of a fit.
        terms, counts = _terms(z, shape).astype(np.float32), counts.astype(np.float32)
        for _ in range(_STEPS + 1):
            sums = (counts.reshape(-1, len(z)) @ terms.T).astype(float)
            fit = cls._maximum(sums.reshape(*counts.shape[:2], -1), z.shape[1], shape)
            yield fit
            counts[..., free] = softmax(fit._table(terms[:, free]), 1)

    @classmethod
    def clustered(cls, z: Array, rng: np.random.Generator) -> list[Normals]:
        """Mixtures of few and of many components, each from two random starts."""
        found = []
        for size in (6, 20):
            nearest = [cdist(z, rng.choice(z, size)).argmin(1) for _ in range(2)]
            start = np.array(nearest)[:, None] == np.arange(size)[:, None]
            *_, fit = cls.steps(z, "full", start * 1.0, slice(None))
            found.append(fit)
        return found

    @classmethod
    def _maximum(cls, sums: Array, p: int, shape: Shape) -> Normals:
        """Each covariance borrows a few rows from the pooled one, and that from a sphere."""
        blocks, q = (p, 1) if shape == "diagonal" else (1, p)
        count = sums[..., :1, None, None] + 0.3  # of a row at the center
        mean = sums[..., 1 : 1 + p].reshape(*sums.shape[:2], blocks, q, 1) / count
        i, j, _ = pairs(q)
        scatter = np.empty((*mean.shape[:-1], q))
        scatter[..., i, j] = scatter[..., j, i] = sums[..., 1 + p :].reshape(*mean.shape[:3], -1)
        scatter -= count * mean * mean.mT
        total, borrowed = count.sum(1, keepdims=True), max(q, 5)
        pooled = scatter.sum(1, keepdims=True) / total
        size = pooled.trace(0, -2, -1).sum(-1)[..., None, None, None] / p
        sphere = (size + 1e-3) * np.eye(q)
        if shape == "tied":
            covariance = (total * pooled + borrowed * sphere) / (total + borrowed)
        else:
            covariance = (scatter + borrowed * (pooled + sphere) / 2) / (count + borrowed)
        # A rare category has almost no variance of its own, which only a diagonal fit would meet.
        root = inverse_root(covariance + (0.3 if shape == "diagonal" else 0.02) * sphere)
        root = np.broadcast_to(root, scatter.shape)
        log_peak = np.log(count[..., 0, 0, 0]) + log_det(root)
        return cls(coefficients(log_peak, root, times(root, mean)), shape)

    def _table(self, terms: Array) -> Array:
        table = self.natural.reshape(-1, len(terms)).astype(terms.dtype) @ terms
        return np.reshape(table, (*self.natural.shape[:2], terms.shape[1]))

    def table(self, z: Array) -> Array:
        """log p(x, component), as (mixtures, components, rows)."""
        return self._table(_terms(z, self.shape))

    def shares(self, z: Array, temperature: float) -> Array:
        """Each row's share in the components of all mixtures, as (rows, components)."""
        return np.concatenate(softmax(self.table(z) / temperature, 1)).T


def _terms(z: Array, shape: Shape) -> Array:
    return monomials(z.T[:, None] if shape == "diagonal" else z.T[None])
