"""`ExtendedModel`: a model, the kinds of example that are seen of it, and one θ for them all."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..data.clouds import Clouds
from ..data.faults import examine
from ..data.truth import Truth
from ..models.family import Family, Nodes
from ..models.lumps import Form, Secants
from ..models.parameters import Interval, Parameter
from ..models.rows import Data, Rows
from ..models.space import Space, Theta, Thetas
from ..numerics.arrays import Array, quiet
lazy from .kind import Kind

MAX_KINDS = 8
_SCALE = 10.0  # of the Cauchy prior: about flat for a log odds, and no bar to a far larger value


class Unknown(NamedTuple):
    """A kind's own parameter: its range, its true value, and the model's one that it stands for."""

    parameter: Parameter
    value: Any
    replaces: str | None = None


class ExtendedModel:
    """θ holds the model's parameters first, and then those of the `kinds`.

    A name that is taken already gets a number: ``weights``, ``weights_2``.

    Attributes
    ----------
    views : tuple of Family
        The law of what is seen of a labeled example, of an unlabeled one, and of each of the
        `kinds`. Each is a family over the whole θ.
    classes : sequence or None
        The model's classes as the data names them.
    """

    def __init__(
        self, model: Family, kinds: Iterable[Kind] = (), classes: Sequence[Any] | None = None
    ) -> None:
        self.model, self.kinds = model, tuple(kinds)
        self.classes = model.classes if classes is None else tuple(classes)
        for kind in self.kinds:
            if isinstance(kind, type) or not hasattr(kind, "_view"):
                raise TypeError(f"a kind is an instance such as NoisyLabels(...), not {kind!r:.80}")
        if len(self.kinds) > MAX_KINDS:
            raise ValueError(f"{len(self.kinds)} kinds are past the limit of {MAX_KINDS}")
        self.bounds: dict[str, Any] = dict(model.space.parameters)
        self.unknowns: dict[str, Unknown] = {}
        names: list[tuple[Kind, str, str]] = []
        for owner in dict.fromkeys(kind._owner(self.kinds) for kind in self.kinds):
            for name, unknown in owner._unknowns(model).items():
                tries = (f"{name}_{i}" if i > 1 else name for i in count(1))
                free = next(tried for tried in tries if tried not in self.bounds)
                self.bounds[free], self.unknowns[free] = unknown.parameter, unknown
                names.append((owner, name, free))
        self._names = {
            kind: {name: free for owner, name, free in names if owner is kind._owner(self.kinds)}
            for kind in self.kinds
        }
        self.space = Space(self.bounds)
        self.views = Labeled(self), Unlabeled(self), *(kind._view(self) for kind in self.kinds)

    @cached_property
    def form(self) -> Form:
        return Form.of(self.model)

    @property
    def wide(self) -> bool:
        """Whether the model's shortcuts apply. With few parameters on a line they would not pay."""
        return (self.space.size >= 8 or self.model.n_features > 1) and not self.kinds

    @property
    def lumps(self) -> int:
        """How many stand for a class's rows, or 0."""
        return self.form.lumps if self.wide else 0

    def quick(self, *parts: Array) -> Family:
        """The model up to a term in x alone, in the form that is cheapest for rows like these."""
        # Planes cost a row for each feature. Lumps of discrete rows have no other density.
        pays = parts[-1].shape[-2] > self.model.n_features or self.model.discrete.any()
        return Secants(self.model, *parts) if self.form == (1, True) and pays else self.model

    def base(self, thetas: Thetas) -> Thetas:
        """The model's own parameters. Every view gets the same object, and so shares its memo."""
        if len(thetas) == len(self.model.space.parameters):
            return thetas
        if self not in thetas.memo:
            thetas.memo[self] = Thetas({name: thetas[name] for name in self.model.space.parameters})
        base: Thetas = thetas.memo[self]
        return base

    def own(self, kind: Kind, theta: Theta) -> Theta:
        """A kind's parameters, under the names that it gave them."""
        return {name: theta[free] for name, free in self._names[kind].items()}

    def true(self, theta: Theta) -> Theta:
        """The whole θ that generates the data, given the model's part. No learner calls this."""
        if missing := [name for name, unknown in self.unknowns.items() if unknown.value is None]:
            raise ValueError(
                f"the true values of {missing} are needed here; give OtherDomain a mapping from "
                "names to values"
            )
        return self.space.parse(theta | {k: unknown.value for k, unknown in self.unknowns.items()})

    def guess(self, base: Thetas) -> Thetas:
        """Whole θ from the model's part alone, with nothing assumed of the kinds."""
        neutral = self.space.constrain(np.zeros((base.count, self.space.size)))
        copies = {k: base[own.replaces] for k, own in self.unknowns.items() if own.replaces}
        return Thetas(neutral | base | copies)

    def columns(self, kind: Kind) -> list[int]:
        """Where a kind's parameters lie among the free entries."""
        parts = self.own(kind, self.space.slices).values()
        return [i for part in parts for i in range(part.start, part.stop)]

    @quiet
    def truths(self, truth: Truth) -> tuple[Truth, ...]:
        """The true law of each view, where `truth` is that of the model."""
        theta = self.true(truth.theta)
        return tuple(
            view.truth(theta, truth) if isinstance(view, View) else examine(view, theta)
            for view in self.views
        )

    def log_likelihood(self, thetas: Thetas, data: Data) -> Array:
        """The log-likelihood of each θ on its own training set."""
        total = np.zeros(thetas.count)
        for view, rows in zip(self.views, data, strict=False):
            if rows.counts.size:
                total += view.log_sum(thetas, rows, labeled=True)
        return total

    def default_log_prior(self, name: str, u: Array) -> Array:
        """One parameter's factor in the default prior: a log density in u, given all of u."""
        space, base = self.model.space, u[:, : self.model.space.size]
        if name in space.parameters:
            return self.model.default_log_prior(name, base)
        (parameter, _, replaces), own = self.unknowns[name], u[:, self.space.slices[name]]
        if replaces:
            base = base.copy()
            base[:, space.slices[replaces]] = own
            return self.model.default_log_prior(replaces, base)
        if isinstance(parameter, Interval) and parameter.finite_ends < 2:
            return np.asarray(-np.log(np.pi * _SCALE * (1 + np.square(own / _SCALE))).sum(1))
        return parameter.default_log_prior(own)


class View(Family):
    """The law of what is seen of one kind, whose x is the model's own unless `_at` moves it."""

    def __init__(self, extended: ExtendedModel, classes: Sequence[Any] | None) -> None:
        self.extended, self.model, self.classes = extended, extended.model, classes
        self.bounds, self.trusted = extended.bounds, self.model.trusted
        self.support, self.label_support = self.model.support, self.model.label_support

    def __repr__(self) -> str:
        return repr(self.model)

    def _at(self, thetas: Thetas) -> Thetas:
        """The model's parameters for these examples."""
        return self.extended.base(thetas)

    def _one(self, theta: Theta) -> Theta:
        return self._at(Thetas.of(theta)).one(0)

    @cached_property
    def discrete(self) -> Array:
        return self.model.discrete

    def valid(self, thetas: Thetas) -> Array:
        return self.model.valid(self._at(thetas))

    def breaks(self, theta: Theta) -> Array:
        return self.model.breaks(self._one(theta))

    def hessian_nodes(self, theta: Theta, level: int) -> Nodes | None:
        return self.model.hessian_nodes(self._one(theta), level)

    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        return self.model.log_marginal(self._at(thetas), x)

    def truth(self, theta: Theta, parent: Truth) -> Truth:
        """This law at the whole `theta`, on the nodes of the model's law `parent`."""
        return Seen(self, theta, parent)


class Seen(Truth):
    """The true law of a view, which shares its nodes in x with the `parent`."""

    def __init__(self, view: View, theta: Theta, parent: Truth) -> None:
        super().__init__(view, theta)
        self.view, self.parent = view, parent

    def nodes(self, level: int) -> Nodes:
        return self.parent.nodes(level)

    @cached_property
    def clouds(self) -> Clouds:
        return self.parent.clouds


class Labeled(View):
    """x and its true label."""

    def __init__(self, extended: ExtendedModel) -> None:
        super().__init__(extended, extended.classes)

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.model.generate(self._one(theta), size, rng)

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        return self.model.log_joint(self._at(thetas), x, y)

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        return self.model.log_table(self._at(thetas), x)

    def label_rule(self, thetas: Thetas, x: Array, level: int = 0) -> tuple[Array, Array]:
        return self.model.label_rule(self._at(thetas), x, level)

    def log_sum(self, thetas: Thetas, rows: Rows, *, labeled: bool) -> Array:
        return self.model.log_sum(self._at(thetas), rows, labeled=labeled)


class Unlabeled(View):
    """x alone, as if there were one class."""

    def __init__(self, extended: ExtendedModel) -> None:
        super().__init__(extended, (None,))

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.model.generate(self._one(theta), size, rng)[0], np.zeros(size, int)

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        return self.log_marginal(thetas, x)

    def log_sum(self, thetas: Thetas, rows: Rows, *, labeled: bool) -> Array:
        return self.model.log_sum(self._at(thetas), rows, labeled=False)
