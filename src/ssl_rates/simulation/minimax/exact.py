"""The minimax bracket by exact sums, where the data sets are few enough to list."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
from scipy.special import gammaln
lazy from scipy import interpolate
lazy from scipy.optimize import minimize

from ...numerics.arrays import Array
from .game import TINY, Cells, Cover, Ruler, log_predictive, regrets

_MAX_WORK = 3e6  # data sets times cells
_FAINT = 1e-8  # a faint atom's weight, for each standard error in the range


class Listing:
    """Every labeled data set, as counts on groups of cells that share a likelihood ratio."""

    def __init__(self, cells: Cells, ruler: Ruler, n: int) -> None:
        self.cells, self.ruler, self.n = cells, ruler, n
        log_mass = np.log(cells.raw(np.array([0.1, -2.3, -0.9, 0.7, 2.1]))).reshape(5, -1)
        ratios = np.nan_to_num(log_mass[1:] - log_mass[0], nan=np.inf, posinf=1e9, neginf=-1e9)
        self.held = np.asarray(np.isfinite(log_mass).any(0))
        rounded = np.round(ratios[:, self.held], 9) * (n > 0) + 0.0
        self.group = np.unique(rounded, axis=1, return_inverse=True)[1].ravel()
        self.kinds = int(self.group.max()) + 1
        self.feasible = comb(n + self.kinds - 1, n) * max(len(self.held), self.kinds) <= _MAX_WORK

    @cached_property
    def counts(self) -> Array:
        """Each way to share n rows among the groups, from the places of the bars between them."""
        places = self.n + self.kinds - 1
        bars = np.array(list(combinations(range(places), self.kinds - 1)))
        return np.asarray(np.diff(bars, prepend=-1, append=places) - 1.0)

    @cached_property
    def log_ways(self) -> Array:
        return np.asarray(gammaln(self.n + 1) - gammaln(self.counts + 1).sum(1, keepdims=True))

    def at(self, distances: Array) -> tuple[Array, Array]:
        """The probability of each data set at each θ, and the cells' masses."""
        mass = self.cells.masses(self.ruler.at(distances))
        merged = mass.reshape(len(mass), -1)[:, self.held] @ np.eye(self.kinds)[self.group]
        return np.exp(self.log_ways + self.counts @ np.log(merged).T), mass

    def play(self, atoms: Array, weights: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The risk of a prior's predictor at its atoms, and as a function of any θ."""
        likelihood, mass = self.at(atoms)
        log_q = log_predictive(likelihood, weights, mass)

        def risk(likelihood: Array, mass: Array) -> Array:
            return np.asarray(np.einsum("dt,dt->t", likelihood, regrets(log_q, mass)))

        return risk(likelihood, mass), lambda distances: risk(*self.at(distances))


def _padded(ruler: Ruler, atoms: Array, weights: Array) -> tuple[Array, Array]:
    """A prior with faint atoms added all along the range.

    Far from the hardest θ the best weights fall exponentially. The Bayes risk is blind to them,
    but the worst risk is not.
    """
    even = ruler.even(1.5, 2)
    return np.r_[atoms, even], np.r_[weights, np.full(len(even), _FAINT * ruler.length)]


def _hardest(listing: Listing, atoms: Array, weights: Array) -> tuple[Array, Array]:
    """Move a prior's atoms and weights to maximize its Bayes risk R.

    R is proportional to the weights' sum, so log R less that sum peaks where they sum to 1. The
    predictor is the best reply to the prior, so it can be held fixed in R's gradient.
    """
    count, length = len(atoms), listing.ruler.length
    # In these units log R bends about alike in every weight and every place.
    unit = np.sqrt(np.r_[weights, min(1.0, length) ** 2 / weights])

    def objective(z: Array) -> tuple[float, Array]:
        weights, atoms = np.split(z * unit, 2)
        every, shares = _padded(listing.ruler, atoms, weights)
        risks, risk = listing.play(every, shares)
        here, bayes, step = risks[:count], shares @ risks, np.copysign(1e-6, length / 2 - atoms)
        slope = weights * (risk(atoms + step) - here) / step
        return weights.sum() - np.log(bayes), unit * np.r_[1 - here / bayes, -slope / bayes]

    bounds = np.repeat([[0, 2], [0, length]], count, 0) / unit[:, None]
    start = np.r_[weights, atoms] / unit
    options: Any = {"ftol": 1e-14, "maxiter": 150}
    z = minimize(objective, start, jac=True, method="SLSQP", bounds=bounds, options=options).x
    return z[count:] * unit[count:], z[:count] * unit[:count]


def _bracket(listing: Listing, atoms: Array, weights: Array) -> Array:
    """A prior's Bayes risk, the worst risk of its predictor, and the distance where that is."""
    ruler, (here, risk) = listing.ruler, listing.play(atoms, weights)
    ends = np.geomspace(1e-4, 0.05, 8) * min(1.0, ruler.length)
    grid = np.union1d(ruler.even(0.1, 60), np.r_[ends, ruler.length - ends])
    values = risk(grid)
    turns = interpolate.CubicSpline(grid, values).derivative().roots(extrapolate=False)
    turns = np.r_[atoms, turns[np.isfinite(turns)]]
    grid, values = np.r_[grid, turns], np.r_[values, risk(turns)]
    return np.array([np.average(here, weights=weights), values.max(), grid[values.argmax()]])


def _merged(atoms: Array, weights: Array, within: float) -> tuple[Array, Array]:
    """A prior in order, with close atoms joined and those of no weight dropped."""
    order = [i for i in np.argsort(atoms) if weights[i] > _FAINT / 10]
    atoms, weights = atoms[order], weights[order]
    group = np.cumsum(np.diff(atoms, prepend=atoms[0]) > within)
    total = np.bincount(group, weights)
    return np.bincount(group, weights * atoms) / total, total / total.sum()


def _priors(listing: Listing) -> Iterator[tuple[float, tuple[Array, Array]]]:
    """Ever harder priors, plain and then padded, with the relative widths of their brackets."""
    ruler = listing.ruler
    atoms, unit = ruler.even(1.1, 5), min(1.0, ruler.length / 8)
    weights = np.full(len(atoms), 1 / len(atoms))
    for _ in range(6):
        # Close atoms stand for one between them, and the search is quicker with that one.
        atoms, weights = _hardest(listing, *_merged(atoms, weights, unit / 5))
        for prior in (atoms, weights), _padded(ruler, atoms, weights):
            prior = _merged(*prior, unit / 1000)
            lower, upper, peak = _bracket(listing, *prior)
            yield (upper - lower) / (upper + TINY), prior
        atoms, weights = np.r_[atoms, peak], np.r_[weights, weights[np.abs(atoms - peak).argmin()]]


def exact_bracket(cover: Cover, ruler: Ruler, n: int) -> tuple[float, float, Array, Array] | None:
    """The bounds, the atoms' distances and their weights; None if the data sets are too many."""
    if not cover.exact:
        return None
    # The prior is fitted on coarse nodes. Two finer sets judge it, and their gap is the error.
    levels = (2, 5, 6) if len(cover.cells(1).x) < 100 else (0, 1, 2)
    listing, *checks = (Listing(cover.cells(level), ruler, n) for level in levels)
    if not all(each.feasible for each in (listing, *checks)):
        return None
    goal, tried = _FAINT * (5 + ruler.length) ** 2, {}  # a little more than the faint atoms cost
    for gap, prior in _priors(listing):
        tried[gap] = prior
        if gap < goal:
            break
    atoms, weights = tried[min(tried)]
    coarse, fine = (_bracket(check, atoms, weights)[:2] for check in checks)
    error = np.abs(fine - coarse) + 1e-11 * fine
    lower, upper = np.maximum(fine + error * [-1, 1], 0.0).tolist()
    return lower, upper, atoms, weights
