"""`PointPool`: where each simulated rule is tested.

A small quadrature rule is used whole. From a large one, each training set gets its own sample of
nodes, more of them where rules go wrong, and weighted back. So the cost of a test is bounded, and
its noise is part of the sampling error.
"""

import numpy as np

from ..data.truth import Rule
from ..fisher.boundary import Lines
from ..fisher.hessian import rule_hessian
from ..numerics.arrays import Array, log_sum_exp
from ..theory.population import Population
from ..theory.testers import RuleTester

_SHARP = 1024  # cells, up to which a finer rule costs next to nothing
_POOL, _NUMBERS = 2**15, 2**19  # in a pool, past which a finer one costs more than the fits


class PointPool:
    """Test points for rules whose risk is about `scale`, good to `tolerance` if they can be.

    Attributes
    ----------
    error : float
        The relative error of the pool that they come from.
    """

    def __init__(
        self, population: Population, sizes: Array, scale: float, tolerance: float, least: int
    ) -> None:
        """`least` is the coarsest level that resolves the learners' densities."""
        self.population, truth = population, population.truth
        gains = 1 / (sizes[0] + 2 + sizes[1:].sum() * population.information.spectrum)
        wanted = np.diag(population.hessian[0]) @ gains
        for level in range(least, least + 4):
            gap = np.diag(_hessian(population, level)) @ gains - wanted
            self.error, exact = abs(gap / wanted) if wanted else 0.0, truth.rule(0).exact
            if population.by_lines:
                count = sum(len(lines.origin) for lines in population.lines(level))
            else:
                count = len(population.test_rule(level).x)
            settled = self.error < tolerance and (wanted or exact)
            if settled or 2 * count > min(_POOL, _NUMBERS / population.model.n_features):
                break
        self.error += 3 / np.sqrt(count) * (not wanted and not exact)
        if population.by_lines:
            self._cut(population.lines(level), scale)
            return
        # A fit to few rows can be sharper than the truth, so go finer while that costs little.
        rule = population.test_rule(level)
        while (
            exact
            and level < 4
            and len(rule.x) < len(truth.rule(level + 1).x) <= _SHARP / len(rule.y)
        ):
            level, rule = level + 1, truth.rule(level + 1)
        self._whole = RuleTester(truth, population.loss, rule)
        doubt = np.sqrt(-np.expm1(np.minimum(rule.log_p.max(0), 0)))
        self._scores = rule.mass * (doubt + (rule.mass @ doubt or 1.0) / 2)

    def _cut(self, parts: list[Lines], scale: float) -> None:
        """Cut the lines into cells, down to the width of the band in which rules disagree."""
        overlap = sum(
            _areas(lines, *lines.scan[:2], _two_best(lines.scan[2])[1]).sum() for lines in parts
        )
        width = np.clip(np.sqrt(scale / (overlap or 1.0)), 1e-9, 1.0)  # in probability
        cells, steps = [], 0.25 ** np.arange(1, 2 - np.log(width) / np.log(4))
        for index, lines in enumerate(parts):
            (line, t, _), (on, at, *_, gap) = lines.scan, lines.crossings
            near = at[:, None] + gap[:, None] * np.r_[0, steps, -steps]
            line, t = np.r_[line, on.repeat(near.shape[1])], np.r_[t, near.ravel()]
            line, t = line[order := np.lexsort((t, line))], t[order]
            best, second = _two_best(lines.log_table(line, t))
            margin = np.nan_to_num((best - second) / (best + second)) / width
            # The regret grows with the margin, and a rule that errs by so much grows rarer. A
            # rule of another sort may err wherever the classes overlap, or anywhere at all.
            places = second * (1 + margin) / (1 + margin**2), np.sqrt(best * second), best
            areas = np.array([_areas(lines, line, t, density) for density in places])
            own = np.flatnonzero(areas[-1] > 0)
            cells.append(
                (np.full(len(own), index), line[own], t[own], np.diff(t)[own], areas.T[own])
            )
        self._parts = parts
        *self._cells, areas = map(np.concatenate, zip(*cells, strict=True))
        self._scores = np.nan_to_num(areas / areas.sum(0)) @ [0.6, 0.25, 0.15]

    def draw(self, sets: int, points: int, rng: np.random.Generator) -> RuleTester:
        """A tester for so many `sets`, with about so many `points` for each."""
        population = self.population
        if not population.by_lines and len(self._scores) <= points:
            return self._whole
        ends = np.cumsum(self._scores)
        marks = (np.arange(points) + rng.random((sets, points))) * (ends[-1] / points)
        index = np.minimum(np.searchsorted(ends, marks), len(ends) - 1)
        weight = ends[-1] / points / self._scores[index]
        if not population.by_lines:
            return self._whole.at(index, self._whole.rule.mass[index] * weight)
        part, line, low, length = (values[index] for values in self._cells)
        t, model = low + length * rng.random(index.shape), population.model
        x, table = np.empty((*t.shape, model.n_features)), np.empty((len(model.labels), *t.shape))
        for k, lines in enumerate(self._parts):
            if (own := part == k).any():
                x[own] = lines.points(line[own], t[own])
                table[:, own] = lines.log_table(line[own], t[own])
                weight[own] *= lines.share(line[own], t[own])
        log_density = log_sum_exp(table)
        y = np.broadcast_to(np.arange(len(table))[:, None, None], table.shape)
        rule = Rule(
            x, weight * length * np.exp(log_density), y, np.fmax(table - log_density, -np.inf)
        )
        return RuleTester(population.truth, population.loss, rule)


def _two_best(table: Array) -> Array:
    """The densities of the likeliest class and of the next."""
    return np.asarray(np.exp(np.sort(table, 0)[:-3:-1]))


def _areas(lines: Lines, line: Array, t: Array, density: Array) -> Array:
    """The mass between each two neighboring points, by the trapezoid rule."""
    height = lines.weight[line] * density
    return np.asarray((height[1:] + height[:-1]) / 2 * np.diff(t) * (line[1:] == line[:-1]))


def _hessian(population: Population, level: int) -> Array:
    """The loss's Hessian as the pool at `level` has it, in white coordinates."""
    truth, vectors = population.truth, population.information.vectors

    def compute() -> Array:
        if population.by_lines:
            return np.asarray(np.sum([lines.hessian() for lines in population.lines(level)], 0))
        return rule_hessian(truth, population.loss, population.test_rule(level))

    return np.asarray(vectors.T @ population.kept(("hessian", level), compute) @ vectors)
