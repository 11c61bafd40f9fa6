"""`Outlook`: the risk that a plan expects at any n and m."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..constants.first_order import FirstOrder
from ..fisher.information import information_of
from ..fisher.population import Population
from ..losses.base import Loss
from ..numerics.arrays import Array, blocks
from .naming import Naming, find_namings


@dataclass(frozen=True)
class Outlook:
    """First order, with the terms that it leaves out. It never rises with n or m."""

    population: Population
    loss: Loss
    theory: FirstOrder
    namings: list[Naming]

    @classmethod
    def of(cls, population: Population, loss: Loss) -> "Outlook":
        information = information_of(population)
        theory = FirstOrder.of(population, loss, information)
        return cls(population, loss, theory, find_namings(population, loss))

    def risk(self, n: Any, m: Any) -> Array:
        n, m = np.broadcast_arrays(np.asarray(n, float), np.asarray(m, float))
        parts = blocks(n.size, len(self.theory.weights))
        flat = [self._risk(n.ravel()[part], m.ravel()[part]) for part in parts]
        return np.concatenate(flat).reshape(n.shape)

    def local(self, n: Array, m: Array) -> Array:
        held = self.theory.weights > 0
        examples = n[:, None] + m[:, None] * self.theory.spectrum[held]
        weights = self.theory.weights[held]
        return np.where(examples < 1, weights * (2 - examples), weights / examples).sum(1) / 2

    def naming(self, n: Array, m: Array) -> Array:
        return sum((naming.risk(n, m) for naming in self.namings), np.zeros(len(n)))

    def _risk(self, n: Array, m: Array) -> Array:
        local = self.local(n, m)
        if not self.namings:
            return local
        naming = self.naming(n, m)
        return np.asarray(naming + local * np.fmax(1 - naming / self.local(n, 0 * m), 0))
