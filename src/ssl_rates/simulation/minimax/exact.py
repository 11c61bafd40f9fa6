"""The minimax bracket by exact sums, where the data sets are few enough to list."""

from math import comb

import numpy as np
from scipy.special import gammaln

from ...numerics.arrays import Array
from .game import Cells, Cover, Ruler, log_predictive, regrets, stiffness

_MAX_WORK = 3e6  # data sets times cells


class Listing:
    """Every labeled data set, as counts on groups of cells that share a likelihood ratio."""

    def __init__(self, cells: Cells, n: int) -> None:
        self.cells, self.n = cells, n
        log_mass = np.log(cells.raw(np.array([0.1, -2.3, -0.9, 0.7, 2.1]))).reshape(5, -1)
        ratios = np.nan_to_num(log_mass[1:] - log_mass[0], nan=np.inf, posinf=1e9, neginf=-1e9)
        self.held = np.asarray(np.isfinite(log_mass).any(0))
        rounded = np.round(ratios[:, self.held], 9) * (n > 0) + 0.0
        self.group = np.unique(rounded, axis=1, return_inverse=True)[1].ravel()
        self.kinds = int(self.group.max()) + 1
        self.feasible = comb(n + self.kinds - 1, n) * max(len(self.held), self.kinds) <= _MAX_WORK
        if self.feasible:
            self.counts = _compositions(n, self.kinds)

    def at(self, u: Array) -> tuple[Array, Array]:
        """The probability of each data set at each θ, and the cells' masses."""
        mass = self.cells.masses(u)
        merged = np.array([np.bincount(self.group, row.ravel()[self.held]) for row in mass])
        ways = gammaln(self.n + 1) - gammaln(self.counts + 1).sum(1, keepdims=True)
        return np.exp(ways + self.counts @ np.log(merged).T), mass

    def risk(self, log_q: Array, u: Array) -> Array:
        likelihood, mass = self.at(u)
        return np.asarray((likelihood * regrets(log_q, mass)).sum(0))


def _compositions(n: int, kinds: int) -> Array:
    counts = np.zeros((1, 0), int)
    for _ in range(kinds - 1):
        options = n - counts.sum(1) + 1
        column = np.arange(options.sum()) - np.repeat(np.cumsum(options) - options, options)
        counts = np.column_stack([np.repeat(counts, options, 0), column])
    return np.column_stack([counts, n - counts.sum(1)])


def _best_weights(likelihood: Array, mass: Array) -> Array:
    """Maximize the Bayes risk over the weights, by a primal-dual interior-point method."""
    count = len(mass)
    w, slack = np.full(count, 1 / count), None
    for _ in range(60):
        risk = (likelihood * regrets(log_predictive(likelihood, w, mass), mass)).sum(0)
        value = w @ risk
        if risk.max() - value < 3e-7 * value + 1e-15:
            break
        if slack is None:
            slack = np.full(count, risk.max() - value)
        barrier = max(0.25 * (w @ slack), 0.02 * (risk.max() - value)) / count
        matrix = stiffness(likelihood, w, mass) + np.diag(w * slack)
        scale = np.sqrt(np.abs(np.diag(matrix)))[:, None]
        sides = np.column_stack([w * (risk - value) + barrier, w])
        a, b = (np.linalg.solve(matrix / scale / scale.T, sides / scale) / scale).T
        step = a - b * (w @ a) / (w @ b)
        change = barrier / w - slack * (1 + step)
        w = w * (1 + step * min(1, 0.9 / max(-step.min(), 1e-9)))
        slack = slack + change * min(1, 0.99 / max((-change / slack).max(), 1e-9))
        w /= w.sum()
    return w


def _bracket(
    listing: Listing, ruler: Ruler, atoms: Array, weights: Array
) -> tuple[float, float, Array]:
    """A prior's Bayes risk, the worst risk of its predictor, and where that risk peaks."""
    likelihood, mass = listing.at(ruler.at(atoms))
    log_q = log_predictive(likelihood, weights, mass)
    lower = weights @ listing.risk(log_q, ruler.at(atoms))
    ends = np.geomspace(1e-4, 0.05, 8) * min(1.0, ruler.length)
    grid = np.union1d(ruler.even(0.1, 60), np.r_[ends, ruler.length - ends])
    risk = np.r_[-np.inf, listing.risk(log_q, ruler.at(grid)), -np.inf]
    peaks = np.flatnonzero((risk[1:-1] >= risk[:-2]) & (risk[1:-1] >= risk[2:]))
    low, high = grid[(peaks - 1).clip(0)], grid[(peaks + 1).clip(0, len(grid) - 1)]
    upper, every = risk.max(), np.arange(len(peaks))
    for _ in range(5):
        cuts = np.linspace(low, high, 9, axis=1)
        risk = listing.risk(log_q, ruler.at(cuts.ravel())).reshape(cuts.shape)
        top, upper = risk.argmax(1), max(upper, risk.max())
        low, high = cuts[every, (top - 1).clip(0)], cuts[every, (top + 1).clip(0, 8)]
    return float(lower), float(upper), cuts[every, top]


def _merged(atoms: Array, weights: Array, within: float) -> Array:
    """Drop atoms with no weight, and join neighbors. An atom on a bound stays there."""
    ends, kept = atoms[[0, -1]], weights > 1e-3 * weights.max()
    atoms, weights = atoms[kept], weights[kept]
    groups = np.split(np.arange(len(atoms)), np.flatnonzero(np.diff(atoms) > within) + 1)
    centers = [np.average(atoms[g], weights=weights[g]) for g in groups]
    pinned = [g[np.isin(atoms[g], ends)] for g in groups]
    return np.array([atoms[p[0]] if len(p) else c for p, c in zip(pinned, centers, strict=True)])


def exact_bracket(cover: Cover, ruler: Ruler, n: int) -> tuple[float, float, Array, Array] | None:
    """The bounds, the atoms' distances and their weights; None if the data sets are too many."""
    level = 2 if len(cover.cells(1).x) < 100 else 0
    if not cover.anchors[0].nodes(1).exact:
        return None
    listing = Listing(cover.cells(level), n)
    if not listing.feasible:
        return None
    checks = [Listing(cover.cells(k), n) for k in ((5, 6) if level else (1, 2))]
    if not all(check.feasible for check in checks):
        return None

    atoms, tried = ruler.even(0.45, 25), []
    unit = min(1.0, ruler.length / 8)
    for turn in range(16):
        weights = _best_weights(*listing.at(ruler.at(atoms)))
        lower, upper, peaks = _bracket(listing, ruler, atoms, weights)
        tried.append((upper - lower, turn, atoms, weights))
        if upper - lower < (2e-6 if n <= 100 else 5e-5) * upper:
            break
        kept = atoms[weights > 1e-5 * weights.max()]
        atoms = np.union1d(kept, np.r_[0, peaks, ruler.length])
    gap, _, atoms, weights = min(tried)
    # Several close atoms stand for one between them: keep the plainer prior if it does as well.
    for _ in range(2):
        plain = _merged(atoms, weights, 0.2 * unit)
        shares = _best_weights(*listing.at(ruler.at(plain)))
        lower, upper, _peaks = _bracket(listing, ruler, plain, shares)
        if upper - lower < max(gap, 2e-5 * upper):
            atoms, weights = plain, shares

    coarse, fine = (np.array(_bracket(check, ruler, atoms, weights)[:2]) for check in checks)
    error = np.abs(fine - coarse) + 1e-11 * fine
    return max(float(fine[0] - error[0]), 0.0), float(fine[1] + error[1]), atoms, weights
