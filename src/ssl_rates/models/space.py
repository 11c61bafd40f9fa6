"""The parameter space of a model: names, validation and unconstrained coordinates."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.linalg import block_diag

from ..numerics.arrays import Array
from ..numerics.checks import numbers
from .parameters import Interval, Parameter

type Theta = dict[str, Any]
"""One value of every parameter, by name."""


class Thetas(dict[str, Array]):
    """Many values of θ: every entry has a leading axis of length `count`.

    A model may keep in ``memo[model]`` what it derives from them, such as frozen distributions.
    """

    @cached_property
    def memo(self) -> dict[Any, Any]:
        return {}

    @classmethod
    def of(cls, *thetas: Theta) -> Thetas:
        return cls({name: np.array([theta[name] for theta in thetas]) for name in thetas[0]})

    @property
    def count(self) -> int:
        return len(next(iter(self.values())))

    def take(self, index: slice | Array) -> Thetas:
        return Thetas({name: values[index] for name, values in self.items()})

    def one(self, index: int) -> Theta:
        return {name: values[index] for name, values in self.items()}


class Space:
    """Named parameters laid end to end in one vector u of `size` unconstrained coordinates."""

    def __init__(self, bounds: Mapping[str, Any]) -> None:
        if not isinstance(bounds, Mapping) or not bounds:
            raise ValueError(
                f"bounds must map each parameter's name to (low, high), not {bounds!r:.80}"
            )
        self.parameters = {name: _parameter(name, kind) for name, kind in bounds.items()}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, parameter in self.parameters.items():
            start, self.size = self.size, self.size + int(parameter.free.sum())
            self.slices[name] = slice(start, self.size)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each free entry, such as ``means[0, 1]``."""
        return tuple(entry for k, p in self.parameters.items() for entry in p.entry_names(k))

    def parse(self, theta: Any) -> Theta:
        """Check a user's θ: a mapping by name, scalars in order, or the only parameter's value."""
        names = list(self.parameters)
        if not hasattr(theta, "keys") or not any(isinstance(key, str) for key in theta.keys()):  # noqa: SIM118
            values = numbers("theta", theta).ravel()
            if len(names) > 1 and (len(values) != len(names) or self.size != len(names)):
                raise ValueError(f"theta must give the parameters {names}, not {theta!r:.80}")
            theta = dict(zip(names, values if len(names) > 1 else [theta], strict=True))
        given = dict(theta)
        if set(given) != set(names):
            raise ValueError(f"theta names {list(given)}, but the model's parameters are {names}")
        return {name: self._parse_one(name, given[name]) for name in names}

    def _parse_one(self, name: str, given: Any) -> Any:
        parameter = self.parameters[name]
        value = parameter.read(f"theta[{name!r}]", given)
        if fault := parameter.fault(value) if np.isfinite(value).all() else "be finite":
            raise ValueError(f"theta[{name!r}] must {fault}, but is {value.tolist()!r:.200}")
        return parameter.tidy(value)[()]

    def constrain(self, u: Array) -> Thetas:
        """The parameters at each row of u."""
        return Thetas({k: p.constrain(u[:, self.slices[k]]) for k, p in self.parameters.items()})

    def unconstrain(self, theta: Theta) -> Array:
        return np.concatenate(
            [p.unconstrain(np.asarray(theta[k])) for k, p in self.parameters.items()]
        )

    def entries(self, thetas: Thetas) -> Array:
        """The free entries of each θ, in rows."""
        return np.hstack([thetas[k][:, p.free] for k, p in self.parameters.items()])

    def shift(self, theta: Theta, change: Array) -> Thetas:
        """θ plus each row of `change`, which is stated in the free entries."""
        kinds = self.parameters.items()
        return Thetas({k: theta[k] + p.tangent(change[:, self.slices[k]]) for k, p in kinds})

    @property
    def unbounded(self) -> Array:
        """A mask of the free entries that range over the whole real line."""
        kinds = self.parameters.values()
        flags = [isinstance(p, Interval) and not p.finite_ends for p in kinds]
        return np.repeat(flags, [p.free.sum() for p in kinds])

    def log_jacobian(self, u: Array) -> Array:
        """log |d(free entries) / du| at each row of u."""
        terms = [p.log_jacobian(u[:, self.slices[k]]) for k, p in self.parameters.items()]
        return np.asarray(sum(terms))

    def jacobian(self, u: Array) -> Array:
        """d(free entries) / du at one point."""
        parts = [p.jacobian(u[self.slices[k]]) for k, p in self.parameters.items()]
        return np.asarray(block_diag(*parts))


def block_diagonal(*parts: Array) -> Array:
    """For each θ, the matrix with the blocks of all `parts`, each (thetas, ..., size, size)."""
    stacks = [part.reshape(len(part), -1, *part.shape[-2:]) for part in parts if part.size]
    size, start = sum(stack.shape[1] * stack.shape[2] for stack in stacks), 0
    out = np.zeros((len(parts[0]), size, size))
    for stack in stacks:
        index = start + np.arange(stack.shape[1] * stack.shape[2]).reshape(stack.shape[1:3])
        out[:, index[:, :, None], index[:, None]] = stack
        start += index.size
    return out


def _parameter(name: str, kind: Any) -> Parameter:
    return kind if isinstance(kind, Parameter) else Interval.given(f"bounds[{name!r}]", kind)
