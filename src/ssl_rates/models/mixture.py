"""`MixtureModel`: a user's own classifier, made of SciPy distributions."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..numerics.arrays import Array, log_sum_exp, quiet
from .family import Family, dealt, runs
from .frozen import Classic
from .laws import Law, draw_mixture
from .space import Theta, Thetas
from .written import same_result


class _Classes(NamedTuple):
    """The weights as (classes, thetas), all 0 where θ is not valid, and each class's law."""

    weights: Array
    laws: list[Law]


class MixtureModel(Family):
    """A model given by the weight of each class and its law of x.

    Parameters
    ----------
    components : callable
        Takes the parameters by name and returns ``{label: (weight, law)}``. A law is a SciPy
        distribution (frozen or the newer kind, continuous or discrete, univariate or
        multivariate), or a list of univariate ones for independent features.
    bounds : mapping
        Each parameter's open interval ``(low, high)``; either end may be infinite. If the ends
        are arrays, the parameter is an array of their shape.

    Examples
    --------
    >>> model = sr.MixtureModel(
    ...     lambda mu: {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))},
    ...     bounds={"mu": (-4, 4)},
    ... )
    >>> sr.fisher_information(model, 1.0).spectrum.round(4)
    array([0.7339])
    """

    trusted = False

    @quiet
    def __init__(
        self, components: Callable[..., Mapping[Any, tuple[Any, Any]]], *, bounds: Mapping[str, Any]
    ) -> None:
        self.components, self.bounds = components, bounds
        parts = self._first_parts()
        pairs = isinstance(parts, Mapping) and all(
            isinstance(part, tuple | list) and len(part) == 2 for part in parts.values()
        )
        if not pairs or len(parts) < 2:
            raise ValueError(
                "components must return {label: (weight, law)} for two or more labels, "
                f"not {parts!r:.120}"
            )
        self.classes = tuple(parts)

    def __repr__(self) -> str:
        return f"MixtureModel(classes={list(self.labels.tolist())}, bounds={dict(self.bounds)})"

    def _first_parts(self) -> Any:
        """What `components` returns at the first θ that SciPy accepts."""
        for thetas in self.candidates():
            try:
                return self.components(**thetas.one(0))
            except TypeError as error:
                raise TypeError(
                    f"components must take the parameters in bounds, {list(self.bounds)}, by "
                    f"name: {error}"
                ) from error
            except ValueError as error:
                refusal = error
        raise refusal

    def _parts(self, theta: Theta, count: int = 0) -> _Classes:
        """The classes at one θ, or at `count` of them given as arrays. Weights are unchecked."""
        parts, labels = self.components(**theta), self.labels.tolist()
        weights = np.broadcast_arrays(np.zeros((count or 1, 1)), *(parts[k][0] for k in labels))
        return _Classes(
            np.array(weights[1:], dtype=float).reshape(len(labels), count or 1),
            [Law(parts[k][1], f"the law of class {k!r}", count) for k in labels],
        )

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        at = {name: np.asarray(value).tolist() for name, value in theta.items()}
        try:
            weights, laws = self._parts(theta)
            if not _is_distribution(weights).all():
                raise ValueError(
                    f"the class weights must be non-negative and sum to 1, but are {weights[:, 0]}"
                )
            return draw_mixture(weights[:, 0], laws, size, rng)
        except ValueError as error:
            raise ValueError(
                f"the laws cannot be sampled at {at!r:.200}, which is inside the bounds; narrow "
                f"the bounds or mend components ({error})"
            ) from error

    def _generate_at(
        self, thetas: Thetas, index: int, size: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        weights, laws = self._classes(thetas)  # which are frozen once for all the θ
        if not (weights[:, index].any() and all(law.frozen for law in laws)):
            return self.generate(thetas.one(index), size, rng)
        own = [law.map(lambda argument: argument[[index % len(argument)]]) for law in laws]
        return draw_mixture(weights[:, index], own, size, rng)

    def breaks(self, theta: Theta) -> Array:
        return np.unique([law.support for law in self._parts(theta).laws])

    def valid(self, thetas: Thetas) -> Array:
        return np.asarray(self._classes(thetas).weights.any(0))

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        return _table(self._classes(thetas), x)

    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        return _table(self._classes(thetas), x, summed=True)

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        if y.ndim > 1:
            return super().log_joint(thetas, x, y)
        (weights, laws), joint = self._classes(thetas), np.full((thetas.count, len(y)), -np.inf)
        for k, law in enumerate(laws):
            rows = np.flatnonzero(y == k)
            joint[:, rows] = _table(_Classes(weights[k : k + 1], [law]), x[..., rows, :])[0]
        return joint

    @cached_property
    def separable(self) -> bool:  # type: ignore[override]
        """Normal laws are left out, since a matrix product gives their densities as quickly."""
        u = np.random.default_rng(0).logistic(size=(3, self.space.size))
        laws = self._in_turn(self.space.constrain(u)).laws
        parts = [part for law in laws for part in law.parts]
        return {type(part) for part in parts} == {Classic} and not all(p.contracts for p in parts)

    def factors(self, thetas: Thetas, picks: Array, x: Array, label: int) -> tuple[Array, Array]:
        weights, laws = self._classes(thetas)
        parts, own = laws[label].parts, np.log(weights[label, picks, None])
        pairs = [(own - own[:, :1], np.ones((len(picks), x.shape[-2], 1)))]
        for part, columns in zip(parts, np.split(x, len(parts), -1), strict=True):
            pairs += part.factors(picks, columns)
        changes, slopes = (np.concatenate(each, 2) for each in zip(*pairs, strict=True))
        return changes, slopes

    def _classes(self, thetas: Thetas) -> _Classes:
        """The classes at each θ, kept since freezing a law is slow."""
        if self not in thetas.memo:
            if thetas.count <= 3:  # too few to repay the calls that show a quicker way
                thetas.memo[self] = self._in_turn(thetas)
            else:
                thetas.memo[self] = (self._at_once if self._broadcasts else self._by_slopes)(thetas)
        classes: _Classes = thetas.memo[self]
        return classes

    @cached_property
    def _trial_rows(self) -> Array:
        return self.generate(self.probes().one(0), 7, np.random.default_rng(0))[0]

    @cached_property
    def _broadcasts(self) -> bool:
        probes, x = self.probes(), self._trial_rows
        return same_result(self.log_table(probes, x), lambda: _table(self._at_once(probes), x))

    def _at_once(self, thetas: Thetas) -> _Classes:
        try:
            return _checked(self._parts({k: v[:, None] for k, v in thetas.items()}, thetas.count))
        except ValueError:  # some θ is refused, and a loop finds which
            if thetas.count > 3:
                return self._in_turn(thetas)
            raise

    @cached_property
    def _slopes(self) -> _Slopes | None:
        """The classes as linear functions of θ, if they are so all over the space."""
        (origin, other, _), space = self.space.entries(self.probes()), self.space
        steps = np.vstack([0 * origin, np.diag(other - origin)])
        corners = self._in_turn(space.shift(self.probes().one(0), steps))
        frozen = all(law.frozen for law in corners.laws)
        slopes = _Slopes(origin, other - origin, corners)
        far = space.constrain(np.random.default_rng(0).logistic(size=(24, space.size)))
        return slopes if frozen and corners.weights.any(0).all() and self._on(slopes, far) else None

    def _on(self, slopes: _Slopes, thetas: Thetas) -> bool:
        looped, rows = self._in_turn(thetas), self._trial_rows
        return same_result(
            _table(looped, rows), _table, slopes.at(self.space.entries(thetas)), rows
        )

    def _by_slopes(self, thetas: Thetas) -> _Classes:
        """Some laws, such as `multivariate_normal`, can be frozen for one θ only."""
        middle = thetas.take(np.array([thetas.count // 2]))
        if self._slopes and self._on(self._slopes, middle):  # the user's code may have changed
            return self._slopes.at(self.space.entries(thetas))
        return self._in_turn(thetas)

    def _in_turn(self, thetas: Thetas) -> _Classes:
        weights, found = np.zeros((len(self.labels), thetas.count)), {}
        for g in range(thetas.count):
            with suppress(ValueError):  # SciPy's joint laws raise where the others return NaN
                weights[:, g : g + 1], found[g] = self._parts(thetas.one(g))
        if not found:
            return _Classes(weights, [])
        each = (found.get(g) or next(iter(found.values())) for g in range(thetas.count))
        return _checked(_Classes(weights, [Law.stack(laws) for laws in zip(*each, strict=True)]))


class _Slopes(NamedTuple):
    """The classes at the free entries `origin`, and after each of the `steps` from there."""

    origin: Array
    steps: Array
    corners: _Classes

    def at(self, entries: Array) -> _Classes:
        def line(values: Array) -> Array:
            moves, slopes = (entries - self.origin) / self.steps, values[1:] - values[0]
            return values[0] + np.tensordot(moves, slopes, 1) if len(slopes) else values

        weights, laws = self.corners
        return _checked(_Classes(line(weights.T).T, [law.map(line) for law in laws]))


def _is_distribution(weights: Array) -> Array:
    return np.asarray((weights.min(0) >= 0) & (np.abs(weights.sum(0) - 1) < 1e-7))


def _checked(classes: _Classes) -> _Classes:
    valid = _is_distribution(classes.weights)
    for law in classes.laws:
        valid = valid & law.valid
    return _Classes(np.where(valid, classes.weights, 0.0), classes.laws)


@quiet
def _table(classes: _Classes, x: Array, *, summed: bool = False) -> Array:
    """log p_θ(x, k), or log p_θ(x) if `summed`, in blocks of θ that stay in cache."""
    (weights, laws), sets = classes, x if x.ndim == 3 else x[None]
    count, (rows, features) = weights.shape[1], sets.shape[1:]
    out = np.empty((count, rows) if summed else (*weights.shape, rows))
    if not laws or not rows:
        return np.full(out.shape, -np.inf)
    log_weights, each = np.log(weights)[..., None], count // len(sets)
    fixed = {k: law.log_density(sets) for k, law in enumerate(laws) if not law.varies}
    contract = all(law.contracts or not law.varies for law in laws)
    # A law's formula holds about four temporaries at once. A matrix product only reads the rows.
    width = rows * (4 + features // each if contract else 4 * features)
    parts = runs(len(sets), count, width) if all(law.divisible for law in laws) else None
    for group, run in parts or [(slice(None), slice(0, count))]:
        table = np.empty((len(laws), *out[run].shape)) if summed else out[:, run]
        for k, law in enumerate(laws):
            if k in fixed:
                values = dealt(fixed[k][group], table.shape[1])
            else:
                here = sets[group] if law.contracts else dealt(sets[group], table.shape[1])
                values = law.log_density(here, run)
            np.add(log_weights[k, run], values, out=table[k])
        np.fmax(table, -np.inf, out=table)
        if summed:
            out[run] = log_sum_exp(table)
    return out
