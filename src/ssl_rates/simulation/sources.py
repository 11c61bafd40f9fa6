"""The examples of one kind in a batch of simulated training sets.

Past a few rows, they are multinomial counts on the cells of a quadrature rule. In expectation
that is a product rule for the many-fold integral, and its cost is free of the size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..models.rows import Rows
from ..numerics.arrays import Array, blocks
from ..theory.population import Population

FEW = 12
"""Up to this many rows are too few for counts: a variance from five points needs real ones."""


@dataclass(frozen=True)
class Source:
    """Draws `size` examples of a `kind`, as counts on the rule at `level` if `counted`.

    `fewer` holds the indices and masses of some cells that stand in for all.
    """

    population: Population
    kind: int
    size: int
    level: int
    counted: bool
    fewer: tuple[Array, Array] | None = None

    @cached_property
    def cells(self) -> Rows:
        """Counts need nudged masses. Rows are drawn from the cells only under a tilt."""
        if self.counted:
            return self.scored[0]
        return self.population.rule_cells(self.kind, self.level)

    @cached_property
    def scored(self) -> tuple[Rows, Array]:
        """The cells with nudged masses, and the truth's scores there."""
        cells, scores = self.population.cells(self.kind, self.level)
        if self.fewer is None:
            return cells, scores
        index, mass = self.fewer
        return Rows.of(cells.x[index], cells.y[index], mass), scores[index]

    def draw(self, sizes: Array, masses: list[Array | None], rng: np.random.Generator) -> Rows:
        """Draw ``sizes[j]`` sets from the cells' ``masses[j]``, or from the true law for None."""
        groups = [(int(count), mass) for count, mass in zip(sizes, masses, strict=True) if count]
        if self.counted:
            parts = [
                self._counts(k, self.cells.counts[0] if p is None else p, rng) for k, p in groups
            ]
            return Rows(self.cells.x, self.cells.y, np.vstack(parts, dtype=float))
        if not self.size:
            x = np.empty((0, self.population.model.n_features))
            return Rows(x, np.zeros(0, int), np.empty((sizes.sum(), 0)))
        rows = []
        for count, mass in groups:
            if mass is None:
                rows.append(self.population.draw(self.kind, count * self.size, rng))
            else:
                cell = rng.choice(len(mass), count * self.size, p=mass)
                rows.append((self.cells.x[cell], self.cells.y[cell]))
        x, y = map(np.concatenate, zip(*rows, strict=True)) if rows[1:] else rows[0]
        shape = (int(sizes.sum()), self.size)
        return Rows(x.reshape(*shape, -1), y.reshape(shape), np.ones(shape))

    def _counts(self, count: int, mass: Array, rng: np.random.Generator) -> Array:
        cells = len(mass)
        if self.size > cells:
            return rng.multinomial(self.size, mass / mass.sum(), count)
        # With fewer rows than cells it is quicker to place the rows.
        cell = rng.choice(cells, (count, self.size), p=mass) + cells * np.arange(count)[:, None]
        return np.bincount(cell.ravel(), minlength=count * cells).reshape(count, cells)


class Total:
    """The sum over each set's rows of ``function(x, y)``, which gives `width` numbers a row.

    A caller that has its values on the cells may pass that `table`.
    """

    def __init__(
        self,
        source: Source,
        function: Callable[[Array, Array], Array],
        width: int,
        table: Array | None = None,
    ) -> None:
        self.function, self.width, self.table = function, width, None
        if source.counted:
            self.table = function(source.cells.x, source.cells.y) if table is None else table

    def __call__(self, rows: Rows) -> Array:
        if self.table is not None:
            return np.asarray(rows.counts @ self.table)
        count, size = rows.counts.shape
        total = np.zeros((count, self.width))
        for part in blocks(count, size * self.width, size=2**20) if size else ():
            values = self.function(rows.x[part].reshape(-1, rows.x.shape[-1]), rows.y[part].ravel())
            total[part] = values.reshape(-1, size, self.width).sum(1)
        return total
