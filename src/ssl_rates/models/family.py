"""`Family`: a model as the package computes with it, a batched log density and a sampler."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..numerics.arrays import Array, blocks, log_sum_exp, quiet
from .discriminant import Discriminant
from .model import Model
from .real_labels import LabelIntegral
from .rows import Fits, Rows
from .space import Space, Theta, Thetas

MAX_CLASSES, MAX_FEATURES = 200, 1000


class Nodes(NamedTuple):
    """A quadrature rule for the law of x. It is `exact` unless its nodes are random."""

    x: Array
    mass: Array
    exact: bool = True


class Family(Model):
    """A subclass gives `generate`, and either `log_table` or `log_joint`.

    Features are (rows, features), a finite label is its class's index, and θ comes in batches.
    Rows may also come in sets, as (sets, rows, features) with labels (sets, rows). The θ are then
    dealt to the sets in equal runs, and each meets its own set alone.
    """

    trusted = True
    """Whether the density is known to be right, so that it need not be checked."""

    unimodal = False
    """Whether the expected log-likelihood is known to have a single peak."""

    anonymous = False
    """Whether the classes are mere positions, which take their names from the data."""

    has_marginal = True
    """Whether log p_θ(x) takes no numerical integral."""
    separable = False
    """Whether θ acts through a few numbers for each feature, so that there are `factors`."""

    @cached_property
    def space(self) -> Space:
        return Space(self.bounds)

    @cached_property
    def labels(self) -> Array:
        """The classes as an array."""
        return label_array(self.classes or ())

    @cached_property
    def discrete(self) -> Array:
        """For each feature, whether it takes whole values only."""
        x, _ = self.generate(self.probes().one(0), 64, np.random.default_rng(0))
        return np.asarray((x == np.round(x)).all(0))

    @property
    def n_features(self) -> int:
        return len(self.discrete)

    def valid(self, thetas: Thetas) -> Array:
        """Which θ give a law at all. Weights p, q and 1 − p − q do only in part of their box."""
        return np.ones(thetas.count, bool)

    def probes(self) -> Thetas:
        """Three unremarkable and valid θ, at which to learn how the user's code behaves."""
        return Thetas(self._probes)

    @cached_property
    @quiet
    def _probes(self) -> Thetas:
        found = (thetas for thetas in self.candidates() if self.valid(thetas).all())
        return Thetas(next(found, next(self.candidates())))  # if none, `generate` names the fault

    def candidates(self) -> Iterator[Thetas]:
        """Triples of nearby θ: in the middle of the space, along its diagonal, then anywhere."""
        rng = np.random.default_rng(0)
        u = rng.uniform(0, 0.5, (3, self.space.size))
        for shift in (0, -1, -2, -4, 1, 2):
            yield self.space.constrain(u + shift)
        for _ in range(100):
            yield self.space.constrain(u / 8 + rng.normal(0, 2, self.space.size))

    def shown(self, x: Array) -> Array:
        """Features as users hold them: a single feature has no axis of its own."""
        return x[..., 0] if x.shape[-1] == 1 else x

    def decode(self, y: Array) -> Array:
        return y if self.classes is None else self.labels[y]

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `size` independent rows x and their labels."""
        raise NotImplementedError

    def generate_each(self, thetas: Thetas, size: int, rng: np.random.Generator) -> Rows:
        """A set of labeled rows from each θ."""
        sets = [self._generate_at(thetas, g, size, rng) for g in range(thetas.count)]
        x, y = (np.array(part) for part in zip(*sets, strict=True))
        return Rows(x, y, np.ones(y.shape))

    def _generate_at(
        self, thetas: Thetas, index: int, size: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return self.generate(thetas.one(index), size, rng)

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        """log p_θ(x, y), as (thetas, rows). A real y may differ by θ, along a first axis."""
        own = np.broadcast_to(dealt(y, thetas.count), (1, thetas.count, y.shape[-1]))
        return np.asarray(np.take_along_axis(self.log_table(thetas, x), own, 0)[0])

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        """log p_θ(x, k) for every class k, as (classes, thetas, rows)."""
        every = range(len(self.labels))
        return np.stack([self.log_joint(thetas, x, np.full(x.shape[-2], k)) for k in every])

    def label_rule(self, thetas: Thetas, x: Array, level: int = 0) -> tuple[Array, Array]:
        """Labels y and log masses, each (nodes, thetas, rows), whose masses sum to p_θ(x).

        The nodes are the classes, or a quadrature rule for a real label that `level` refines.
        """
        if self.classes is None:
            return self.label_integral.rule(thetas, x, level)
        table = self.log_table(thetas, x)
        return np.broadcast_to(np.arange(len(table))[:, None, None], table.shape), table

    @cached_property
    def label_integral(self) -> LabelIntegral:
        return LabelIntegral(self)

    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        """log p_θ(x), as (thetas, rows)."""
        parts = blocks(x.shape[-2], thetas.count * (len(self.labels) or 32))
        return np.hstack([log_sum_exp(self.label_rule(thetas, x[..., i, :])[1]) for i in parts])

    @quiet
    def log_sum(self, thetas: Thetas, rows: Rows, *, labeled: bool) -> Array:
        """The log-likelihood of each θ on its own set of rows. It is never NaN."""
        total, width = np.zeros(thetas.count), max(1, len(self.labels))
        sets, length = rows.counts.shape
        # Each new batch of θ has a cost of its own, so these blocks are larger than the cache.
        for group, own in runs(sets, thetas.count, width * min(length, 256) // 8) if length else ():
            some = thetas if own == slice(0, thetas.count) else thetas.take(own)
            for part in blocks(length, width * some.count, size=2**19):
                here = rows.take(group).part(part)
                y = here.y if len(here.counts) > 1 else here.y.reshape(-1)
                x = here.x if len(here.counts) > 1 else here.x.reshape(here.x.shape[-2:])
                values = self.log_joint(some, x, y) if labeled else self.log_marginal(some, x)
                total[own] += weighted_sum(values, here.counts)
        return np.asarray(np.fmax(total, -np.inf))

    def factors(self, thetas: Thetas, picks: Array, x: Array, label: int) -> tuple[Array, Array]:
        """How log p_θ(x, label) changes from the first θ in each row of `picks` to the others.

        To first order it is ``changes @ slopes.mT``. These are (sets, picks, terms) and (sets,
        rows, terms), so that no array has θ, rows and features.
        """
        raise NotImplementedError

    def default_log_prior(self, name: str, u: Array) -> Array:
        """One parameter's factor in the default prior: a log density in u, given all of u."""
        return self.space.parameters[name].default_log_prior(u[:, self.space.slices[name]])

    def moved(self, thetas: Thetas, own: dict[str, Array]) -> Thetas:
        """θ in another domain, which has its `own` values for some parameters.

        It is differentiated by the complex step, so it must not conjugate, as ``vecdot`` does.
        """
        return Thetas(thetas | own)

    def breaks(self, theta: Theta) -> Array:
        """For one feature: the ends of its range, and any points between where a class ends."""
        return np.array(self.support, dtype=float)

    # Closed forms that a family may know. None leaves the work to the numerical default, and a
    # test holds each override against that default.

    def scores(self, theta: Theta, x: Array, y: Array) -> Array | None:
        """∇ log p_θ(x, y) in the free entries, as (rows, parameters)."""
        return None

    def nodes(self, theta: Theta, level: int) -> Nodes | None:
        """A rule for the law of x, finer at each level."""
        return None

    def hessian_nodes(self, theta: Theta, level: int) -> Nodes | None:
        """A smaller rule that need only integrate the Hessians of the losses."""
        return None

    def information(self, theta: Theta) -> tuple[Array, Array] | None:
        """I_XY and I_X in the free entries, good to about 1e-12."""
        return None

    def discriminant(self, theta: Theta) -> Discriminant | None:
        """The classes in a few coordinates, if they are normal with log odds linear in x."""
        return None

    def standardize(self, theta: Theta) -> tuple[Theta, Array, Array] | None:
        """A better conditioned θ that poses the same problem, and the Jacobians to it and back."""
        return None

    def joint_information(self, thetas: Thetas) -> Array | None:
        """I_XY for each θ, which is all that the Jeffreys prior needs."""
        return None

    def maximize(self, labeled: Rows, unlabeled: Rows, start: Thetas | None = None) -> Fits | None:
        """For each set, the local maximum of the likelihood reached from its θ in `start`.

        With no `start`, the family picks one from the data.
        """
        return None

    def relabel(self, thetas: Thetas, order: Sequence[int]) -> Thetas | None:
        """The θ with the same law of x whose class k is class ``order[k]`` of `thetas`."""
        return None

    def check_data(self, labeled: Rows, unlabeled: Rows, columns: Sequence[str]) -> None:
        """Refuse, by column name, data that leaves the family's likelihood unbounded."""

    @quiet
    def logpdf(self, theta: Theta, x: Array, y: Array) -> Array:
        x, y = np.asarray(x, dtype=float).reshape(-1, self.n_features), np.ravel(y)
        thetas = Thetas.of(self.space.parse(theta))
        if self.classes is None:
            return np.asarray(self.log_joint(thetas, x, y)[0])
        match = y == self.labels[:, None]
        return np.asarray(np.where(match, self.log_table(thetas, x)[:, 0], -np.inf).max(0))

    def draw(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        x, y = self.generate(self.space.parse(theta), size, rng)
        return self.shown(x), self.decode(y)


def dealt(values: Array, count: int) -> Array:
    """One value a row, (rows,) or (sets, rows), in a form that broadcasts to (count, rows)."""
    whole = values.ndim == 1 or len(values) in (1, count)
    return values if whole else values.repeat(count // len(values), 0)


def runs(sets: int, count: int, width: int) -> Iterator[tuple[slice, slice]]:
    """Cut `count` θ, at `width` numbers each, into blocks of whole sets or of parts of one set.

    Yields the sets and the θ of each block.
    """
    each = count // sets
    for group in blocks(sets, each * width):
        first, last = group.start, min(group.stop, sets) - 1
        for part in blocks(each, width):
            yield group, slice(first * each + part.start, last * each + min(part.stop, each))


def weighted_sum(values: Array, counts: Array) -> Array:
    """Sum (thetas, rows) by the counts (sets, rows), leaving out the rows that count 0."""
    values = values.reshape(len(counts), -1, counts.shape[1])
    total = values @ counts[:, :, None].astype(float)
    if np.isnan(total).any():
        total = np.where(counts[:, None] != 0, values, 0.0) @ counts[:, :, None]
    return np.asarray(total).ravel()


def label_array(labels: Sequence[Any]) -> Array:
    """Labels as a flat array that gives each back unchanged, whatever their types."""
    kinds = {type(label) for label in labels}
    if len(kinds) == 1 and np.ndim(labels[0]) == 0:
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))
