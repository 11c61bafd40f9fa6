"""The decision boundary, found along lines.

The excess 0-1 risk lives in a band about the boundary that can be 1e-6 wide, so no fixed nodes
see it. Instead, feature space is swept by parallel lines, and along each the crossings are
solved for. Where the boundary bends, several directions share the work, each weighted by how
squarely it crosses, so that no line that grazes the boundary counts.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.special import exprel

from ..data.clouds import trimmed
from ..data.truth import Truth
from ..models.discriminant import overlap
from ..numerics.arrays import Array, blocks, log_sum_exp
from ..numerics.quadrature import MAX_GRID_DIMENSION, march, normal_rule, stretch, thin
from ..numerics.roots import find_roots
from .information import gram


class Lines:
    """Lines ``origin + t * direction``, cut at the same stops t, with a weight for each.

    Parameters
    ----------
    directions : (count, features)
        All the directions that share the work; these lines run along row `which`.
    weight : (lines,)
        The cross-section of each line.
    log_unit : float
        The log of the unit of density, which with hundreds of features would underflow.
    """

    def __init__(
        self,
        sweep: Sweep,
        directions: Array,
        which: int,
        origin: Array,
        stops: Array,
        weight: Array,
        log_unit: float = 0.0,
    ) -> None:
        self.truth, self.guide, self.log_unit = sweep.truth, sweep.guide, log_unit
        self.directions, self.which = directions, which
        self.origin, self.stops, self.weight = origin, stops, weight

    def stand_for(self, at: Array, kernel: Callable[[Array], Array]) -> Lines:
        """Turn the weights from the masses of the points `at` on the lines into cross-sections.

        That takes a density along each line, and any will do that vanishes where p(x) does. This
        one joins the log values ``kernel(log_table)`` at the stops by straight pieces.
        """
        line, t, table = self.scan
        value, same = kernel(table), line[1:] == line[:-1]
        low, high = value[:-1], value[1:]
        cell = np.flatnonzero(same & np.isfinite(low + high))
        log_p = log_sum_exp(self.log_table(np.arange(len(at)), at))
        low, high, line, start, width = low[cell], high[cell], line[cell], t[cell], np.diff(t)[cell]
        area = width * np.exp(np.maximum(low, high) - log_p[line]) * exprel(-np.abs(high - low))
        part = (at[line] - start) / width
        height = np.where(
            (part >= 0) & (part < 1), np.exp(low + part * (high - low) - log_p[line]), 0
        )
        ratio = np.bincount(line, height, len(at)) / np.bincount(line, area, len(at))
        self.weight = np.nan_to_num(self.weight * ratio * np.exp(-log_p), posinf=0.0)
        return self

    def points(self, line: Array, t: Array) -> Array:
        """The features at each pair of a line and a t, as rows."""
        line, t = (part.ravel() for part in np.broadcast_arrays(line, t))
        x = self.origin.take(line, 0)
        for part in blocks(len(x), x.shape[1], size=2**15):  # which stay in cache
            x[part] += t[part, None] * self.directions[self.which]
        return x

    def log_table(self, line: Array, t: Array) -> Array:
        """log p(x, k), with classes in front."""
        line, t = np.broadcast_arrays(line, t)
        flat_line, flat_t = line.ravel(), t.ravel()
        parts = blocks(line.size, self.origin.shape[1], size=2**19)
        table = np.hstack(
            [_log_table(self.truth, self.points(flat_line[i], flat_t[i])) for i in parts]
        )
        return np.asarray(table.reshape(len(table), *line.shape) - self.log_unit)

    def _log_table_among(self, lines: Array, index: Array, t: Array) -> Array:
        return self.log_table(lines[index], t)

    def share(self, line: Array, t: Array) -> Array:
        """The weight of each point: its line's, times this direction's part of the work."""
        shape = np.broadcast_shapes(line.shape, t.shape)
        if len(self.directions) == 1:
            return np.broadcast_to(self.weight[line], shape)
        square = _slopes(self.guide, self.points(line, t), self.directions) ** 2 + 1e-300
        return np.asarray(self.weight[line] * (square[self.which] / square.sum(0)).reshape(shape))

    @cached_property
    def scan(self) -> tuple[Array, Array, Array]:
        """The line, t and log table at each stop, and at more points where crossings may hide."""
        line = np.repeat(np.arange(len(self.origin)), len(self.stops))
        t = np.tile(self.stops, len(self.origin))
        table = self.log_table(line, t)
        floor = table.reshape(len(table), len(self.origin), -1).max((0, 2)) - 100
        for _ in range(5):
            cell = np.flatnonzero(
                _suspect(table, line) & (np.fmax(*_ends(table.max(0))) > floor[line[1:]])
            )
            if not len(cell):
                break
            at = np.repeat(cell + 1, 7)
            more = np.linspace(t[cell], t[cell + 1], 9, axis=1)[:, 1:-1].ravel()
            table = np.insert(table, at, self.log_table(line[at], more), 1)
            line, t = np.insert(line, at, line[at]), np.insert(t, at, more)
        return line, t, table

    @cached_property
    def crossings(self) -> tuple[Array, Array, Array, Array, Array]:
        """Where the likeliest class changes: the line, t, the two classes and the room about it."""
        line, t, table = self.scan
        best, inside = table.argmax(0), np.isfinite(table.max(0))
        cell = np.flatnonzero(
            (np.diff(best) != 0) & (np.diff(line) == 0) & inside[1:] & inside[:-1]
        )
        ends = np.stack([table[:, cell], table[:, cell + 1]])
        line, low, high = line[cell], t[cell], t[cell + 1]
        found = [(line[:0], low[:0], line[:0], line[:0], low[:0])]
        while len(line) and len(found) <= len(table):
            t, first, second = cross(partial(self._log_table_among, line), low, high, ends)
            # A third class that is likelier still at the crossing splits it in two.
            there = self.log_table(line, t)
            split = there.max(0) > there[[first, second], np.arange(len(t))].max(0) + 1e-9
            kept = ~split
            found.append((line[kept], t[kept], first[kept], second[kept], (high - low)[kept]))
            ends = np.concatenate([[ends[0], there], [there, ends[1]]], 2)[..., np.tile(split, 2)]
            line = np.tile(line[split], 2)
            low, high = np.r_[low[split], t[split]], np.r_[t[split], high[split]]
        line, t, first, second, gap = map(np.concatenate, zip(*found, strict=True))
        return line, t, first, second, gap

    def hessian(self) -> Array:
        """These lines' part of Σ ∫ ∇g ∇gᵀ / ‖∇_x g‖ dS, where g = p(x, k) − p(x, l)."""
        line, t, first, second, gap = self.crossings
        if not len(line):
            return np.zeros((self.truth.model.space.size,) * 2)
        step = np.exp2(np.round(np.log2(1e-3 * gap)))
        table = self.log_table(line, t + step * np.array([0, 1, -1, 2, -2])[:, None])
        every = np.arange(len(t))
        odds = (table[first, :, every] - table[second, :, every]).T
        slope = np.abs(8 * (odds[1] - odds[2]) - (odds[3] - odds[4])) / (12 * step)
        weight = self.share(line, t) * np.exp(table[first, 0, every]) / slope
        # Where the odds jump, as at the end of a class's support, θ cannot move the boundary.
        weight = np.where(np.isfinite(weight) & (np.abs(odds[0]) < 1e-4), weight, 0.0)
        x = self.points(line, t)
        return gram(self.truth.scores(x, first) - self.truth.scores(x, second), weight)


def cross(
    log_table: Callable[[Array, Array], Array], low: Array, high: Array, ends: Array
) -> tuple[Array, Array, Array]:
    """Find where the class that leads at `low` is overtaken by the one that leads at `high`.

    `ends` is (2, classes, brackets), and ``log_table(index, t)`` gives such a table between.
    Returns t and the two classes.
    """
    first, second = ends.argmax(1)

    def odds(table: Array, index: Array) -> Array:
        column = np.arange(len(index))
        return np.asarray(table[first[index], column] - table[second[index], column])

    every = np.arange(len(low))
    t = find_roots(
        lambda i, t: odds(log_table(i, t), i), low, high, odds(ends[0], every), odds(ends[1], every)
    )
    return t, first, second


class Sweep:
    """The ways to cover a truth's feature space with `Lines`.

    They cross the decision boundary of the `guide`, which by default is the truth.
    """

    def __init__(self, truth: Truth, guide: Truth | None = None) -> None:
        self.truth, self.model, self.guide = truth, truth.model, guide or truth

    @property
    def grids(self) -> bool:
        """Whether `lines` are fixed, and converge fast enough to show their error."""
        few = self.model.n_features <= MAX_GRID_DIMENSION and not self.model.discrete.any()
        return few and self.truth.grids()

    def lines(self, level: int) -> list[Lines]:
        """Lines that integrate along the boundary, more finely at each level."""
        truth = self.truth
        if self.model.n_features == 1:
            breaks = self.model.breaks(truth.theta)
            breaks = breaks[np.isfinite(breaks)]
            sides = np.r_[np.nextafter(breaks, np.inf), np.nextafter(breaks, -np.inf)][:, None]
            sides = sides[np.isfinite(_log_table(truth, sides).max(0)), 0]
            stops = np.union1d(truth.rule(level).x, sides)
            lines = Lines(self, np.ones((1, 1)), 0, np.zeros((1, 1)), stops, np.ones(1))
            lines.stops = lines.scan[1]
            return [lines]
        if self.grids:
            return [self._across(j, level) for j in range(len(self._frame[0]))]
        return self.scattered(level + 2, 0)

    def through(self, x: Array, mass: Array) -> list[Lines]:
        """Lines through the Sobol' points `x`, which take the directions in turn.

        They do so in runs, which are evenly spread. Every other point would lie in one half.
        """
        count = len(self._frame[0])
        turn = np.arange(len(x)) // np.clip(len(x) // count // 16, 1, 16) % count
        return self._lines(x, mass / np.bincount(turn, mass)[turn], turn, log_sum_exp)

    def scattered(self, level: int, seed: int) -> list[Lines]:
        """Random lines for an integral along the boundary, however remote it is."""
        rule, shares = self.truth.scattered(level, seed), self._frame[3]
        turn = np.random.default_rng(seed).choice(len(shares), len(rule.x), p=shares)
        return self._lines(rule.x, rule.mass / shares[turn], turn, _log_overlap)

    def _lines(
        self, x: Array, mass: Array, turn: Array, kernel: Callable[[Array], Array]
    ) -> list[Lines]:
        """Lines through the points `x`, each along the direction whose `turn` it is."""
        (directions, duals, stops, _), found = self._frame, []
        unit = float(np.median(_log_table(self.truth, x[:32]).max(0)))
        for j in np.unique(turn):
            own = np.flatnonzero(turn == j)
            for part in (own[i] for i in blocks(len(own), size=2048)):
                at = x[part] @ duals[j]
                origin = x[part] - np.outer(at, directions[j])
                lines = Lines(self, directions, j, origin, stops[j], mass[part], unit)
                found.append(lines.stand_for(at, kernel))
        return found

    def _across(self, j: int, level: int) -> Lines:
        """Lines on a grid over the plane that direction j leaves."""
        directions, duals, stops, _ = self._frame
        x, mass = self._doubtful
        flat = x - np.outer(x @ duals[j], directions[j])
        center, scale = mass @ flat, np.sqrt(mass @ (x - mass @ x) ** 2)
        values, vectors = np.linalg.eigh(gram((flat - center) / scale, mass))
        basis = (vectors * np.sqrt(np.abs(values)))[:, 1:].T * scale
        z, log_volume = stretch(
            *normal_rule(len(basis), level * 2 // len(basis) + 6 // len(basis) ** 2), 4.0
        )
        volume = np.exp(log_volume) * abs(np.linalg.det(np.vstack([basis, directions[j]])))
        return Lines(self, directions, j, center + z @ basis, stops[j], volume)

    @cached_property
    def _doubtful(self) -> tuple[Array, Array]:
        """Points and masses that stand for the overlap of the classes."""
        rule = self.truth.scattered(1, 0)
        doubt = rule.mass * (overlap(np.exp(rule.log_p / 2)) + 1e-200)
        if self.guide is not self.truth:  # another rule can err anywhere
            doubt = doubt / doubt.sum() + rule.mass / rule.mass.sum()
        index, mass = thin(doubt / doubt.sum(), 512 + 4 * rule.x.shape[1])
        return rule.x[index], mass

    @cached_property
    def _frame(self) -> tuple[Array, Array, list[Array], Array]:
        """Directions that cross the boundary; their coordinates t, stops and shares of the work."""
        moving, (near, mass) = ~self.model.discrete, self._doubtful
        within = trimmed(near[:, moving])
        scale, correlation = within.std(0), np.atleast_2d(np.corrcoef(within.T))
        values, vectors = np.linalg.eigh(correlation)
        # Features that lie in a plane have fewer axes. Those that seem independent keep their own.
        if values[0] > 1e-13 and np.abs(np.triu(correlation, 1)).max() < 5 / np.sqrt(len(within)):
            values, vectors = np.ones(len(values)), np.eye(len(values))
        values, vectors = values[values > 1e-13], vectors[:, values > 1e-13]
        axes, duals = np.zeros((2, len(values), len(moving)))
        axes[:, moving] = (vectors * values**0.5).T * scale
        duals[:, moving] = (vectors / values**0.5).T / scale
        if np.isfinite(_log_table(self.truth, near + 1e-3 * axes[-1]).max(0)).mean() < 0.5:
            raise ValueError(
                "the 0-1 loss needs features that fill a region or a plane, not a curved surface; "
                "use coordinates on the surface, or another loss"
            )
        normals = _slopes(self.guide, near, axes)
        values, vectors = np.linalg.eigh(
            gram(normals.T / (np.linalg.norm(normals, axis=0)[:, None] + 1e-300), mass)
        )
        held = values >= 1e-4 * values[-1]
        directions, duals = vectors[:, held].T @ axes, vectors[:, held].T @ duals
        stops = []
        for dual in duals:
            along = [x[:2048] @ dual for x in (*self.truth.groups, near) if len(x) > 8]
            low, centers, high = np.array([np.quantile(t, [0.16, 0.5, 0.84]) for t in along]).T
            stops.append(march(centers, np.maximum(high - low, 2e-3) / 2, 0.8, 3.0, 100.0))
        shares = np.sqrt(values[held]) + 1e-300
        return directions, duals, stops, shares / shares.sum()


def _log_overlap(table: Array) -> Array:
    top = table.max(0)
    return np.asarray(top + np.log(overlap(np.exp((table - top) / 2))))


def _ends(values: Array) -> tuple[Array, Array]:
    return values[..., :-1], values[..., 1:]


def _suspect(table: Array, line: Array) -> Array:
    """The cells between stops in which a class's support ends, or one nearly takes the lead."""
    same, lag = np.diff(line) == 0, table.max(0) - table
    left, right = _ends(np.diff(lag))
    close = (left <= 0) & (right >= 0) & (lag[:, 1:-1] > 0) & same[1:] & same[:-1]
    dips = (
        close & (lag[:, 1:-1] + 1e-9 < 4 * np.maximum(-left, right)) & np.isfinite(left + right)
    ).any(0)
    ending = np.diff(np.isfinite(table)).any(0) & same
    return np.asarray(ending | np.r_[dips, False] | np.r_[False, dips])


def _log_table(truth: Truth, x: Array) -> Array:
    model = truth.model
    parts = blocks(len(x), len(model.labels) * x.shape[1], size=2**19)
    return np.hstack([model.log_table(truth.thetas, x[part])[:, 0] for part in parts])


def _slopes(truth: Truth, x: Array, directions: Array) -> Array:
    """The slope along each direction of the log odds of the two likeliest classes at x."""
    here, every = _log_table(truth, x), np.arange(len(x))
    second, first = np.argsort(here, 0)[-2:]
    changes = (_log_table(truth, x + 1e-3 * direction) - here for direction in directions)
    slopes = np.array([change[first, every] - change[second, every] for change in changes])
    return np.where(np.isfinite(slopes), 1e3 * slopes, 0.0)
