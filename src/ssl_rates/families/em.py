"""EM for exponential families, accelerated by a quasi-Newton method, for many sets at once.

The iterate is the vector of expected sufficient statistics. Where classes overlap, EM crawls
along a ridge on which the moments of x stay fixed, and in these coordinates that ridge is
straight. The EM step is the gradient preconditioned by the labeled information, so it serves
as the first guess of limited-memory BFGS (compare Jamshidian and Jennrich, 1997).
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy import optimize

from ..models.rows import Rows
from ..numerics.arrays import Array, blocks

CACHED = 2**22
"""How many numbers a fit may keep, if that is more than thrice its data."""
SEEDINGS = 6
"""How many starts a set gets if one of its classes has no labeled row."""
_MAX_STEPS, _MEMORY = 1500, 16


class Problem:
    """The likelihoods of a batch of sets, each divided by the total count of its rows.

    Statistics and natural parameters are (sets, classes, terms), and the first term is the
    constant 1. Where a method takes `sets`, they are rising indices into the batch.
    """

    def __init__(self, labeled: Rows, unlabeled: Rows, classes: int, width: int) -> None:
        self.total = labeled.sizes + unlabeled.sizes
        self.labeled_share, self.classes = labeled.sizes / self.total, classes
        self.faults = dict.fromkeys(np.flatnonzero(self.total == 0).tolist(), "too few rows: none")
        self.labeled: Array = np.zeros(())
        for rows in map(labeled.part, blocks(labeled.counts.shape[1], width)):
            shares = rows.by_class(classes) / self.total[:, None, None]
            self.labeled = self.labeled + self.sums(shares, self.terms(rows))
        self.unlabeled, length = unlabeled, unlabeled.counts.shape[1]
        kept = length * width <= max(CACHED, 3 * unlabeled.x.size)
        self._parts = [
            (rows, rows.counts / self.total[:, None], self.terms(rows) if kept else None)
            for rows in map(unlabeled.part, blocks(length, max(width, classes), size=2**16))
        ]
        self._pooled = np.sum([self.sums(w[:, None], terms) for w, terms in self._blocks()], 0)

    def terms(self, rows: Rows) -> Array:
        """What `table` and `sums` need of the rows, as (sets or 1, width, rows)."""
        raise NotImplementedError

    def table(self, natural: Array, terms: Array) -> Array:
        """log p(x, k) as (sets, classes, rows), up to a constant that no parameter changes."""
        return np.asarray(natural @ terms)

    def sums(self, shares: Array, terms: Array) -> Array:
        """The statistics of rows that count `shares` in each class."""
        return np.asarray(shares @ terms.mT)

    def estimate(self, statistics: Array) -> Array:
        """The M-step, as natural parameters, of which some are NaN for a set that has none."""
        raise NotImplementedError

    def starts(self, sets: Array, rng: np.random.Generator) -> Array:
        """Natural parameters to climb from, at random for a class that has no labeled row."""
        raise NotImplementedError

    def collapse(self, statistics: Array) -> str:
        """Why `estimate` fails for one set, though none of its classes is empty."""
        return "the likelihood has no maximum"

    def _empty(self, sets: Array, statistics: Array) -> Array:
        return np.asarray(~(statistics[..., 0] > 1e-14 / np.maximum(1, self.total[sets, None])))

    def _natural(self, sets: Array, statistics: Array) -> Array:
        natural = self.estimate(statistics)
        natural[self._empty(sets, statistics)] = np.nan
        return natural

    def _expect(self, sets: Array, natural: Array) -> tuple[Array, Array]:
        """The E-step: the log-likelihood and the expected statistics."""
        # The class with the mildest coefficients serves as the base, and gets what others leave.
        order = (np.abs(natural).max(2).argmin(1)[:, None] + np.arange(self.classes)) % self.classes
        every, pooled = np.arange(len(sets))[:, None], self._pooled[sets]
        base, statistics = natural[every, order[:, :1]], self.labeled[sets]
        odds, sums = natural[every, order[:, 1:]] - base, np.zeros_like(natural[:, 1:])
        value = np.einsum("skt,skt->s", natural, statistics) + np.vecdot(base, pooled)[:, 0]
        for weights, terms in self._blocks():
            for group in blocks(len(sets), (self.classes + terms.shape[1]) * terms.shape[2]):
                own = sets[group]
                index = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
                here = terms[index] if len(terms) > 1 else terms
                table = self.table(odds[group], here)
                value[group] += _share_out(table, weights[index])
                sums[group] += self.sums(table, here)
        statistics[every, order] += np.concatenate([pooled - sums.sum(1, keepdims=True), sums], 1)
        return value, statistics

    def _blocks(self) -> Iterator[tuple[Array, Array]]:
        """The weights and terms of the unlabeled rows."""
        for rows, weights, kept in self._parts:
            yield weights, self.terms(rows) if kept is None else kept

    def _visit(self, sets: Array, statistics: Array) -> tuple[Array, Array]:
        """The value, and a point: the statistics, the EM step, and the gradient to first order.

        The value is NaN where the M-step fails, before or after the E-step.
        """
        natural = self._natural(sets, statistics.reshape(len(sets), self.classes, -1))
        value, updated = self._expect(sets, natural)
        gradient = (self._natural(sets, updated) - natural).reshape(statistics.shape)
        step = updated.reshape(statistics.shape) - statistics
        return value + 0 * np.vecdot(gradient, step), np.stack([statistics, step, gradient], 1)

    def maximize(self, start: Array | None) -> tuple[Array, Array]:
        """The statistics at each set's maximum, and whether it was reached. Adds to `faults`."""
        statistics, converged = self.labeled.copy(), np.ones(len(self.total), bool)
        heights, moving = np.full(len(self.total), np.nan), self.unlabeled.sizes > 0
        moving[list(self.faults)] = False
        sets = np.flatnonzero(moving)
        if len(sets):
            attempts = self._attempts(sets, statistics, heights)
            for own, natural in attempts if start is None else [(sets, start[sets])]:
                peak, height, reached = self._climb(own, natural)
                better = ~(np.fmax(height, -np.inf) <= heights[own])
                statistics[own[better]], converged[own[better]] = peak[better], reached[better]
                heights[own[better]] = np.fmax(height[better], -np.inf)
        every = np.arange(len(self.total))
        failed = ~np.isfinite(self._natural(every, statistics)).all((1, 2)) | (heights == -np.inf)
        empty = self._empty(every, statistics)
        for s in set(np.flatnonzero(failed).tolist()) - self.faults.keys():
            self.faults[s] = (
                f"class {empty[s].argmax()} (counting from 0) has no labeled row and gets no "
                "unlabeled ones; label a row of it, or use fewer classes or BayesMixture"
                if empty[s].any()
                else self.collapse(statistics[s])
            )
        return statistics, converged

    def _attempts(self, sets: Array, peaks: Array, heights: Array) -> Iterator[tuple[Array, Array]]:
        """Sets and their starts. The last of them depend on the best `peaks` found by then."""
        rng, seen = np.random.default_rng(0), self.labeled[..., 0] > 0
        yield sets, self.starts(sets, rng)
        blind = sets[~seen[sets].all(1)]
        for _ in range(SEEDINGS - 1 if len(blind) else 0):
            yield blind, self.starts(blind, rng)
        # Many unlabeled rows can pull the clusters away from the labels that they started with.
        sets = np.flatnonzero(np.isfinite(heights))
        if len(sets):
            natural = self.estimate(peaks[sets])
            fits = self.labeled[sets] @ natural.mT
            orders = np.array([optimize.linear_sum_assignment(-fit)[1] for fit in fits])
            lost = np.flatnonzero(((orders != np.arange(self.classes)) & seen[sets]).any(1))
            if len(lost):
                yield sets[lost], natural[lost[:, None], orders[lost]]

    def _climb(self, sets: Array, natural: Array) -> tuple[Array, Array, Array]:
        """The statistics at a local maximum, its value, and whether it was reached.

        Each turn tries one point for each set, wherever that set is in its own line search. A set
        that has no maximum ends with the value NaN, and the statistics that show why.
        """
        count, shape = len(sets), natural.shape
        peaks, heights, reached = np.empty(shape), np.empty(count), np.zeros(count, bool)
        value, here = self._visit(sets, self._expect(sets, natural)[1].reshape(count, -1))
        # The distance left is at most about the EM step over the least share of information, and
        # labels keep that share above their own. It must be far below the sampling error too.
        shares = np.maximum(self.labeled_share[sets], 1e-9)
        tolerances = np.minimum(1e-6, 1e-3 / np.sqrt(self.total[sets]))
        live, memory = np.arange(count), np.zeros((count, 0, *here.shape[1:]))
        direction, misses, idle = here[:, 1], np.zeros(count, int), np.zeros(count, int)
        searching = np.zeros(count, bool)
        for turn in range(_MAX_STEPS + 1):
            share, tolerance = shares[live], tolerances[live]
            step, guess = np.sqrt(np.abs(np.vecdot(here[:, 1], here[:, 2]))), _guess(here, memory)
            # The quasi-Newton step is a sharper estimate of that distance, but not a safe one.
            near = (step < 1e-4 * share) & (np.vecdot(guess, guess) < tolerance**2)
            near |= step < np.maximum(tolerance * share, 1e-14)
            stuck = idle > 30  # rounding has the upper hand
            done = near | stuck | np.isnan(value) | (turn == _MAX_STEPS)
            if done.any():
                last = here[done, 0] + np.nan_to_num(here[done, 1])
                peaks[live[done]], heights[live[done]] = last.reshape(-1, *shape[1:]), value[done]
                reached[live[done]] = (near | (stuck & (step < 1e-3 * share)))[done]
                if done.all():
                    break
                state = live, value, here, memory, direction, misses, idle, searching, step, guess
                live, value, here, memory, direction, misses, idle, searching, step, guess = (
                    part[~done] for part in state
                )
            direction = np.where(searching[:, None], direction, guess)
            slope = np.vecdot(here[:, 2], direction)
            plain = ~(slope > 0) | (misses == 12) | (turn == 0)
            direction[plain], memory[plain] = here[plain, 1], 0.0
            height, there = self._visit(sets[live], here[:, 0] + direction)
            left = np.vecdot(there[:, 2], direction) / slope
            taken = plain | ((height >= value - 1e-13 * (1 + np.abs(value))) & (left > -0.9))
            # The search goes on: further while the slope stays steep, and back after a miss.
            searching = ~taken | (~plain & (left > 0.9) & (misses == 0))
            change = there - here
            bend = -np.vecdot(change[:, 0], change[:, 2])
            change /= np.sqrt(bend)[:, None, None]
            change[searching | ~(bend > 0)] = 0.0
            memory = np.concatenate([memory[:, 1 - _MEMORY :], change[:, None]], 1)
            still = (step < 1e-8) & (np.vecdot(direction, direction) < 1e-20)
            idle, misses = np.where(taken, (idle + 1) * still, idle), (misses + 1) * ~taken
            here[taken], value[taken] = there[taken], height[taken]
            direction *= np.where(taken, 4.0, 0.3)[:, None]
        return peaks, heights, reached


def _guess(here: Array, memory: Array) -> Array:
    """The two-loop recursion, with differences of EM steps in place of a preconditioner.

    `memory` holds past changes of the point, scaled so that each bends by 1, or else zeros.
    """
    point, shares = here[:, 1:].copy(), []
    for change in memory.swapaxes(0, 1)[::-1]:
        shares.append(np.vecdot(change[:, 0], point[:, 1]))
        point += shares[-1][:, None, None] * change[:, 1:]
    direction = point[:, 0]
    for change, share in zip(memory.swapaxes(0, 1), reversed(shares), strict=True):
        direction += (share + np.vecdot(change[:, 2], direction))[:, None] * change[:, 0]
    return direction


def _share_out(table: Array, weight: Array) -> Array:
    """Turn log odds against the base class into weight × p(k | x), in place.

    Returns the weighted sums of −log p(base | x).
    """
    value, base = np.zeros(len(table)), np.ones(())
    if not table.max(initial=0.0) < 600:  # or the sum of the odds may overflow
        top = table.max(1, initial=0.0)
        table -= top[:, None]
        value, base = np.vecdot(top, weight), np.exp(-top)
    np.exp(table, out=table)
    total = base + (table.sum(1) if table.shape[1] > 1 else table[:, 0])
    table *= (weight / total)[:, None]
    return np.asarray(value + sum_of_logs(total, weight))


def sum_of_logs(values: Array, weight: Array) -> Array:
    """Σ weight × log(values) on the last axis, for values of at least 1.

    A product costs a tenth of a logarithm, so rows that count alike share one in eights.
    """
    if (whole := values.shape[-1] // 8 * 8) and (weight == weight[..., :1]).all():
        products = values[..., :whole].reshape(*values.shape[:-1], 8, -1).prod(-2)
        total = np.log(np.concatenate([products, values[..., whole:]], -1)).sum(-1)
        if np.isfinite(total).all():
            return np.asarray(total * weight[..., 0])
    return np.asarray(np.vecdot(np.log(values, out=values), weight))
