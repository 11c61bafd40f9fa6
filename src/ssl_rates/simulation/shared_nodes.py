"""The Bayes mixture on one lattice in θ that all training sets share: two matrix products."""

from copy import copy
from functools import cached_property, partial

import numpy as np

from ..learners.search import companions
from ..models.rows import Data
from ..numerics.arrays import Array, blocks, log_sum_exp
from ..numerics.lattice import MAX_LATTICE_DIMENSION, Lattice
from ..theory.population import Population
from ..theory.testers import Tester, untie
from .fits import Fitter, Risks
from .landscape import Landscape
from .sources import FEW, Source, Total

_MAX_TABLE = 8e6  # numbers, which is 64 MB, for each parameter
_DEPTH = 70.0  # a data set favors a point this far down the expected posterior with chance < 1e-7


class _Grid:
    """One level of the lattice, with its tables of likelihoods and of test densities."""

    def __init__(
        self, landscape: Landscape, sources: list[Source], lattice: Lattice, level: int
    ) -> None:
        belief, space = landscape.belief, landscape.space
        self.model, self._belief, self._ties = belief.model, belief, landscape.ties
        u, log_volume = lattice.nodes(level)
        thetas = space.constrain(u)
        log_prior = log_volume + belief.prior.log_density(u, thetas)
        held = (log_prior > -np.inf) & self.model.valid(belief.extended.base(thetas))
        thetas, self.log_prior = thetas if held.all() else thetas.take(held), log_prior[held]
        self.thetas, count = belief.extended.base(thetas), thetas.count
        self.ratios = {
            s.kind: Total(s, partial(landscape.log_ratio, s.kind, thetas), count)
            for s in sources
            if s.size
        }
        self.tester = _tester(belief.population, level) if landscape.test else None
        if self.tester is None:
            self.log_prior -= belief.prior.log_normalizer or 0.0
            return
        # Densities at the test points: each label in turn, and last the marginal of a real one.
        x, y = self.tester.x, self.tester.y
        base = self.model.log_marginal(belief.extended.base(landscape.origin), x)
        self.table = np.empty((len(y) + (self.model.classes is None), count, len(x)))
        for part in blocks(len(x), count * len(y)):
            if self.model.classes is None:
                rows = np.tile(x[part], (len(y), 1)), y[:, part].ravel()
                joint = self.model.log_joint(self.thetas, *rows).reshape(count, len(y), -1)
                self.table[:-1, :, part] = joint.transpose(1, 0, 2)
                self.table[-1, :, part] = self.model.log_marginal(self.thetas, x[part])
            else:
                self.table[:, :, part] = belief.ordered(self.model.log_table(self.thetas, x[part]))
        self.table -= np.where(base > -np.inf, base, 0.0)
        np.exp(np.clip(self.table, -300, 300, out=self.table), out=self.table)

    def values(self, data: Data) -> Array:
        totals = (total(data[kind]) for kind, total in self.ratios.items())
        log_weight = next(totals, np.zeros((len(data[0].counts), len(self.log_prior))))
        for total in (*totals, self.log_prior):
            log_weight += total
        if self.tester is None:
            return -log_sum_exp(log_weight, 1)
        log_weight -= log_weight.max(1, keepdims=True)
        # The floors here and in the table keep slow subnormal numbers out of the product.
        weight = np.maximum(log_weight, -400.0)
        mixed = np.exp(weight, out=weight) @ self.table
        q = mixed[:-1] / mixed[-1] if self.model.classes is None else mixed / mixed.sum(0)

        def between(sets: Array, x: Array) -> Array:
            parts = blocks(len(x), self.thetas.count)
            tables = (
                self.model.log_table(self.thetas, x[p]) + log_weight[sets[p]].T for p in parts
            )
            return self._belief.ordered(np.hstack([log_sum_exp(table, 1) for table in tables]))

        log_q = np.log(q, out=q)[:, None]
        return np.asarray(self.tester.risk(untie(log_q) if self._ties else log_q, between)[0])


def _tester(population: Population, level: int) -> Tester:
    """With finite labels the rule is at rounding by level 3. A real label's may need more."""
    return population.testers(level if population.model.classes is None else min(level, 3))[0]


class SharedNodes(Fitter):
    """For a few parameters. Its doubt is the gap to the next finer lattice."""

    plug_in = always_checks = False
    _level: int
    _grid: _Grid

    def __init__(self, landscape: Landscape, sources: list[Source]) -> None:
        self.landscape, self._sources = landscape, sources
        self._lattice = Lattice(landscape.expected, landscape.peaks(apart=6), _DEPTH)
        for f, vacancy, _ in landscape.starved.values():
            self._lattice.widen(f)
            if landscape.sizes[1] and len(near := companions(f, vacancy, landscape.main)):
                self._lattice.add(vacancy + near)

    @staticmethod
    def suits(landscape: Landscape) -> bool:
        """Whether the lattice and one fixed tester can both be small."""
        population = landscape.population
        if not landscape.belief.bayes or landscape.space.size > MAX_LATTICE_DIMENSION:
            return False
        # Past two parameters draws are cheaper, unless the posterior is far from normal.
        scarce = (
            landscape.space.size == 3 and landscape.sizes[0] <= FEW and population.model.classes
        )
        if landscape.space.size > 2 and not (scarce or landscape.plateau):
            return False
        if landscape.test and population.by_lines:
            return population.model.n_features == 1
        return population.truth.rule(0).exact and len(population.truth.rule(0).x) <= 4096

    @classmethod
    def build(cls, landscape: Landscape, sources: list[Source]) -> SharedNodes | None:
        """At its coarsest, or None if no affordable lattice would do."""
        return cls(landscape, sources)._at(0, None)

    def finer(self) -> SharedNodes | None:
        return self._at(self._level + 1, self._check)

    @cached_property
    def _check(self) -> _Grid:
        return _Grid(self.landscape, self._sources, self._lattice, self._level + 1)

    def _at(self, level: int, grid: _Grid | None) -> SharedNodes | None:
        entries = self._lattice.count(level + 1) * self._width(level + 1)
        if level > 16 or entries > _MAX_TABLE * self.landscape.space.size:
            return None
        new = copy(self)
        vars(new).pop("_check", None)
        new._level = level
        new._grid = grid or _Grid(self.landscape, self._sources, self._lattice, level)
        nodes, width = new._grid.thetas.count, self._width(level)
        rows = sum(source.size for source in self._sources if not source.counted)
        cache = 2**15 if self.landscape.belief.model.trusted else 2**18
        new.chunk = int(np.clip(cache // max(nodes, width), 128, 4096))
        new.seconds = 4e-8 * width + nodes * (1e-8 + 1e-10 * width + 1e-8 * rows)
        return new

    def _width(self, level: int) -> int:
        cells = sum(len(s.cells.x) if s.counted else s.size for s in self._sources)
        return (
            cells
            + (_tester(self.landscape.population, level).y.size if self.landscape.test else 0)
            + 1
        )

    def risks(
        self, data: Data, shift: Array | float, rng: np.random.Generator, *, check: bool
    ) -> Risks:
        values = self._grid.values(data)
        return Risks(values, self._check.values(data) - values if check else 0.0)
