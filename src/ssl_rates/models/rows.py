"""Training sets, in the one form that everything inside the package uses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array
from .space import Thetas


@dataclass(frozen=True)
class Rows:
    """The examples of one kind in a batch of training sets. A user's data is a batch of one.

    A row stands for `counts` examples, so 10¹² draws can be held on a few nodes.

    Attributes
    ----------
    x, y : (rows, features) and (rows,)
        With a first axis of sets, if each set has rows of its own. A finite label is its index;
        an unlabeled row has the label 0.
    counts : (sets, rows)
    """

    x: Array
    y: Array
    counts: Array

    @classmethod
    def of(cls, x: Array, y: Array | None = None, counts: Array | None = None) -> Rows:
        """One training set, whose rows count once each unless `counts` says otherwise."""
        y = np.zeros(len(x), int) if y is None else y
        return cls(x, y, (np.ones(len(x)) if counts is None else counts)[None])

    @property
    def sizes(self) -> Array:
        """The number of examples in each set."""
        return np.asarray(self.counts.sum(1))

    def by_class(self, classes: int) -> Array:
        """What each labeled row counts in each class, as (sets, classes, rows)."""
        member = self.y[..., None, :] == np.arange(classes)[:, None]
        return np.asarray(member * self.counts[:, None])

    def take(self, sets: Array | slice) -> Rows:
        if self.x.ndim == 2:
            return Rows(self.x, self.y, self.counts[sets])
        if np.array_equal((every := np.arange(len(self.x)))[sets], every):
            return self  # which saves a copy of every row
        return Rows(self.x[sets], self.y[sets], self.counts[sets])

    def part(self, rows: Array | slice) -> Rows:
        return Rows(self.x[..., rows, :], self.y[..., rows], self.counts[:, rows])

    def scaled(self, weight: Array | float) -> Rows:
        """The same rows, counted `weight` times over: one number, or one for each set."""
        return Rows(self.x, self.y, self.counts * np.reshape(weight, (-1, 1))).occupied()

    def occupied(self) -> Rows:
        """Without the rows that count in no set."""
        held = self.counts.any(0)
        return self if held.all() else self.part(np.flatnonzero(held))

    def one(self, index: int) -> Rows:
        """One of the sets, as a batch of one with no axis of sets in x and y."""
        own = index if self.x.ndim == 3 else slice(None)
        return Rows(self.x[own], self.y[own], self.counts[index][None]).occupied()

    def merged(self) -> Rows:
        """A batch of one with equal rows merged, in an order that is free of units and of input."""
        if not len(self.x):
            return self
        # One sort along an arbitrary direction brings equal rows together, faster than np.unique.
        key = np.zeros(len(self.x))
        for j, column in enumerate([*self.x.T, np.nan_to_num(self.y)]):
            low = column.min()
            key += (column - low) * (np.log(j + np.pi) / (column.max() - low or 1.0))
        order = np.argsort(key)
        x, y = self.x[order], self.y[order]
        first = np.flatnonzero(np.r_[True, (x[1:] != x[:-1]).any(1) | (y[1:] != y[:-1])])
        counts = np.add.reduceat(self.counts[:, order], first, 1)
        return Rows(x if len(first) == len(x) else x[first], y[first], counts).occupied()


type Data = tuple[Rows, ...]
"""The labeled rows, the unlabeled ones, and then those of any other kinds."""


class Fits(NamedTuple):
    """A maximum of the likelihood for each training set.

    `faults` holds a sentence for each set that has none, by index. Its θ is then any valid one.
    """

    thetas: Thetas
    converged: Array
    faults: dict[int, str]

    def take(self, sets: Array) -> Fits:
        faults = {new: self.faults[old] for new, old in enumerate(sets) if old in self.faults}
        return Fits(self.thetas.take(sets), self.converged[sets], faults)

    def put(self, sets: Array, others: Fits) -> Fits:
        """These fits, with the `others` in the places `sets`."""
        order = np.arange(len(self.converged))
        order[sets] = len(order) + np.arange(len(sets))
        thetas = Thetas({k: np.concatenate([v, others.thetas[k]]) for k, v in self.thetas.items()})
        faults = self.faults | {len(order) + s: fault for s, fault in others.faults.items()}
        return Fits(thetas, np.r_[self.converged, others.converged], faults).take(order)
