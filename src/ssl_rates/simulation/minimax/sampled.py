"""The minimax bracket from sampled data sets. The prior is fitted and judged on separate draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from ...numerics.arrays import Array
from ...numerics.parallel import Map
from .game import Cells, Ruler, log_predictive, regrets

_DRAWS, _ROUND, _MAX_ROUNDS, _STEPS, _NODES = 2048, 32, 24, 120, 96


@dataclass(frozen=True)
class _Scorer:
    """Estimates the risk of a prior's predictor at each `u`, of which the atoms are a slice."""

    cells: Cells
    u: Array
    atoms: slice
    shares: Array
    n: int
    m: int

    def __call__(self, weights: Array, rng: np.random.Generator) -> Array:
        # Each batch has its own random nodes, so the spread of batches counts their error too.
        groups = 1 if self.cells.x.shape[1] == 1 else 8
        mass = self.cells.thinned(self.shares, _NODES * groups, rng.random()).masses(self.u)
        groups = min(groups, -(-mass.shape[2] // _NODES))
        atoms, each = self.atoms, groups * -(-_DRAWS // len(weights) // groups)
        log_likelihood = np.zeros((each * len(weights), len(self.u)))
        for size, table in ((self.n, mass.reshape(len(mass), -1)), (self.m, mass.sum(1))):
            log_likelihood += _counts(table[atoms], size, each, rng) @ np.log(table).T
        likelihood = np.exp(log_likelihood - log_likelihood.max(1, keepdims=True))
        # Every draw serves every θ, weighted by its likelihood over that of the even mixture.
        likelihood /= likelihood[:, atoms].mean(1, keepdims=True)
        risk = np.zeros(len(self.u))
        for k in range(groups):  # a risk is a sum over nodes, so each part may have its own draws
            own, part = likelihood[k::groups], mass[..., k::groups]
            log_q = log_predictive(own[:, atoms], weights, part[atoms])
            risk += (own * regrets(log_q, part)).mean(0)
        return risk


def _counts(chances: Array, size: int, each: int, rng: np.random.Generator) -> Any:
    """The counts of `each` data sets from every row of chances, as a matrix that may be sparse."""
    if size >= chances.shape[1]:
        return rng.multinomial(size, chances.repeat(each, 0))
    # It is quicker to deal out one large sample than to visit every cell for each set.
    total, sets = rng.multinomial(size * each, chances), len(chances) * each
    cell = np.indices(total.shape)[1].repeat(total.ravel()).reshape(len(total), -1)
    dealt, starts = rng.permuted(cell, axis=1).ravel(), size * np.arange(sets + 1)
    return csr_array((np.ones(cell.size), dealt, starts), (sets, chances.shape[1]))


def sampled_bracket(
    cells: Cells,
    ruler: Ruler,
    sizes: tuple[int, int],
    rtol: float,
    rng: np.random.Generator,
    run: Map,
    advance: Callable[..., Any],
) -> tuple[Array, Array, Array, Array]:
    """The two bounds, their standard errors, the atoms' distances and their weights."""
    atoms = ruler.even(0.6, 13)
    u = ruler.at(np.linspace(0, ruler.length, 2 * len(atoms) - 1))
    scorer = _Scorer(cells, u, slice(0, None, 2), cells.shares(u), *sizes)
    at_atoms = replace(scorer, u=u[::2], atoms=slice(None))

    # Move weight toward the θ with more than average risk, and average away the noise.
    weights, later = np.full(len(atoms), 1 / len(atoms)), np.zeros(len(atoms))
    for step, stream in enumerate(rng.spawn(_STEPS)):
        risk = at_atoms(weights, stream)
        weights = weights * np.exp(0.6 * np.clip(risk / (weights @ risk + 1e-300) - 1, -1, 1))
        weights /= weights.sum()
        later += weights * (step >= _STEPS // 2)
        advance(0.5 / _STEPS)
    weights = later / later.sum()

    batches: list[Array] = []
    for _ in range(_MAX_ROUNDS):
        batches += run(partial(scorer, weights), rng.spawn(_ROUND))
        risks = np.array(batches)
        # The largest of several noisy means errs high, which is the safe side for an upper bound.
        top = int(risks.mean(0).argmax())
        pair = np.array([risks[:, ::2] @ weights, risks[:, top]])
        bounds, errors = pair.mean(1), pair.std(1, ddof=1) / np.sqrt(len(risks))
        advance(0.5 / _MAX_ROUNDS)
        if (errors <= rtol * bounds + 1e-15).all():
            break
    if 0 < top < len(scorer.u) - 1:  # the peak of a parabola lies between grid points
        left, middle, right = risks.mean(0)[top - 1 : top + 2]
        bounds[1] += (right - left) ** 2 / (8 * (2 * middle - left - right) + 1e-300)
    return bounds, errors, atoms, weights
