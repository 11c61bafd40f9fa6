"""`Kind`: what is seen of an example, and the class that a user's own kind extends."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..models.family import Family
from ..models.model import Model
from ..models.parameters import Interval
from ..models.space import Theta, Thetas
from ..models.written import Written, lift
from ..numerics.arrays import Array, Seed, quiet
from .extended import ExtendedModel, Unknown


class Kind:
    """A way to observe a model. Kinds hash by identity.

    To write one, set `labels` and define `logpdf` and `draw`. Both get the `law` p_θ(x, y), which
    has ``law.logpdf(x, y)``, ``law.marginal_logpdf(x)`` and ``law.draw(size, rng)``, and then the
    kind's own parameters by name.

    Attributes
    ----------
    labels : sequence or None
        The labels that can be seen, of which one may be None; or None if a real number is seen.
    parameters : mapping
        The true values of the kind's own parameters, which a learner must estimate.
    bounds : mapping
        An open interval ``(low, high)`` for any of them that has one.
    support, label_support : (float, float)
        The ranges of what is seen, as for a `Model`.

    Examples
    --------
    >>> class Blurred(sr.Kind):  # a labeled example whose feature has an unknown offset
    ...     labels, parameters = (0, 1), {"offset": 0.5}
    ...
    ...     def logpdf(self, law, x, y, offset):
    ...         return law.logpdf(x - offset, y)
    ...
    ...     def draw(self, law, size, rng, offset):
    ...         x, y = law.draw(size, rng)
    ...         return x + offset, y
    >>> model = sr.GaussianMixture(2, 1)
    >>> theta = {"weights": [0.5, 0.5], "means": [0, 2], "covariances": 1}
    >>> x, y = Blurred().sample(model, theta, 10_000, rng=0)
    >>> round(float(x.mean()), 1)
    1.5
    """

    labels: Sequence[Any] | None = None
    parameters: Mapping[str, Any] = {}
    bounds: Mapping[str, Any] = {}
    support = label_support = (-np.inf, np.inf)

    def logpdf(self, law: Any, x: Array, y: Array, **parameters: Any) -> Array:
        """Return the log density of what is seen, for each row."""
        raise NotImplementedError(f"{type(self).__name__} must define logpdf(law, x, y)")

    def draw(
        self, law: Any, size: int, rng: np.random.Generator, **parameters: Any
    ) -> tuple[Array, Array]:
        """Return `size` independent rows (x, y) as they are seen, using only `rng`."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(law, size, rng)")

    @quiet
    def sample(
        self, model: Model, theta: Any, size: int, *, rng: Seed = None
    ) -> tuple[Array, Array]:
        """Return `size` examples ``(x, y)`` of this kind, drawn from `model` at `theta`."""
        family = lift(model)
        extended = ExtendedModel(family, [self])
        return extended.views[-1].sample(extended.true(family.space.parse(theta)), size, rng=rng)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    # The rest is how `ExtendedModel` reads a kind. The built-in kinds override it.

    def _unknowns(self, model: Family) -> dict[str, Unknown]:
        if stray := [name for name in self.bounds if name not in self.parameters]:
            raise ValueError(f"{self!r} has bounds for {stray}, but no true values in parameters")
        found = {}
        for name, value in self.parameters.items():
            line = np.full(np.shape(value), np.inf)
            ends = self.bounds.get(name, (-line, line))
            found[name] = Unknown(Interval.given(f"bounds[{name!r}]", ends), value)
        return found

    def _owner(self, kinds: Sequence[Kind]) -> Kind:
        """The kind whose parameters this one uses."""
        return self

    def _confuses(self, first: int, second: int) -> bool:
        """Whether swapping two classes, given by index, leaves a law that this kind can have."""
        return False

    def _view(self, extended: ExtendedModel) -> Family:
        return Written(_Written(self, extended))


class _Written(Model):
    """A user's kind, in the form of a user's model."""

    def __init__(self, kind: Kind, extended: ExtendedModel) -> None:
        self.kind, self.extended = kind, extended
        self.bounds, self.classes = extended.bounds, kind.labels
        self.support, self.label_support = kind.support, kind.label_support

    def logpdf(self, theta: Theta, x: Array, y: Array) -> Array:
        own = self.extended.own(self.kind, theta)
        return self.kind.logpdf(_Law(self.extended.model, theta), x, y, **own)

    def draw(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        own = self.extended.own(self.kind, theta)
        return self.kind.draw(_Law(self.extended.model, theta), size, rng, **own)

    def __repr__(self) -> str:
        return repr(self.kind)


class _Law:
    """A model at one θ, or at many on the two leading axes that `Written` gives them."""

    def __init__(self, model: Family, theta: Theta) -> None:
        self._model, parameters = model, model.space.parameters
        self._many = all(np.ndim(theta[k]) > len(p.shape) for k, p in parameters.items())
        self._thetas = Thetas(
            {k: np.reshape(theta[k], (-1, *p.shape)) for k, p in parameters.items()}
        )

    def _rows(self, x: Any) -> Array:
        rows = np.asarray(x, dtype=float)
        return rows[..., None] if self._model.n_features == 1 else rows

    def logpdf(self, x: Any, y: Any) -> Array:
        model, rows = self._model, self._rows(x)
        y = np.broadcast_to(y, np.broadcast_shapes(np.shape(y), rows.shape[:-1]))
        if model.classes is not None:
            match = y[..., None] == model.labels
            if not match.any(-1).all():
                raise ValueError(f"law.logpdf takes the model's classes, {list(model.classes)}")
            y = match.argmax(-1)
        return model.log_joint(self._thetas, rows, y)[slice(None) if self._many else 0]

    def marginal_logpdf(self, x: Any) -> Array:
        values = self._model.log_marginal(self._thetas, self._rows(x))
        return values[slice(None) if self._many else 0]

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        x, y = self._model.generate(self._thetas.one(0), size, rng)
        return self._model.shown(x), self._model.decode(y)
