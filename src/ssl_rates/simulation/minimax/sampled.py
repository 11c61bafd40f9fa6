"""The minimax bracket from sampled data sets. The prior is fitted and judged on separate draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...numerics.arrays import Array
from ...numerics.parallel import Map
from .game import Cells, Ruler, log_predictive, regrets

_DRAWS, _ROUND, _MAX_ROUNDS, _STEPS = 2048, 32, 24, 120


@dataclass(frozen=True)
class _Scorer:
    """Estimates the risk of a prior's predictor at each `u`, whose every other entry is an atom."""

    cells: Cells
    u: Array
    n: int
    m: int

    def __call__(self, weights: Array, rng: np.random.Generator) -> Array:
        # Each batch has its own random nodes, so the spread of batches counts their error too.
        count = 96 if self.cells.x.shape[1] == 1 else 768
        mass = self.cells.thinned(self.u[:: 1 + len(self.u) // 8], count, rng).masses(self.u)
        atoms = mass[::2]
        source = np.repeat(np.arange(len(atoms)), -(-_DRAWS // len(atoms)))
        log_likelihood = np.zeros((len(source), len(self.u)))
        for size, table in ((self.n, mass.reshape(len(mass), -1)), (self.m, mass.sum(1))):
            if size:
                log_likelihood += rng.multinomial(size, table[::2][source]) @ np.log(table).T
        likelihood = np.exp(log_likelihood - log_likelihood.max(1, keepdims=True))
        regret = regrets(log_predictive(likelihood[:, ::2], weights, atoms), mass)
        # Every draw serves every θ, weighted by its likelihood over that of the even mixture.
        likelihood /= likelihood[:, ::2].mean(1, keepdims=True)
        return np.asarray((likelihood * regret).mean(0))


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
    scorer = _Scorer(cells, ruler.at(np.linspace(0, ruler.length, 2 * len(atoms) - 1)), *sizes)

    # Move weight toward the θ with more than average risk, and average away the noise.
    weights, later = np.full(len(atoms), 1 / len(atoms)), np.zeros(len(atoms))
    for step, stream in enumerate(rng.spawn(_STEPS)):
        risk = scorer(weights, stream)[::2]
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
