"""The prior q(θ) of Eq. (5), as a density in unconstrained coordinates."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..data.truth import Truth
from ..fisher.information import matrices
from ..kinds.extended import ExtendedModel
from ..models.parameters import Covariance, Interval, Parameter, Simplex
from ..models.space import Space, Thetas
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.integration import by_lattice, by_sampling
from ..numerics.modes import LogDensity, Peaks, climb

_NAMED = ("uniform", "jeffreys")
_EDGE = 200.0  # how far u may go for a bounded parameter, before the map saturates
_HELD = 12.0  # nats below a peak, at which a far point still has mass that counts


class Prior:
    """A user's `prior=`, read for one model and its kinds of example.

    Attributes
    ----------
    space : Space
        The model's space, narrowed to the prior's support so that the density is smooth in u.
    """

    def __init__(self, extended: ExtendedModel, prior: Any = None) -> None:
        self.extended, model = extended, extended.model
        kinds, own = dict(extended.space.parameters), list(model.space.parameters)
        self._joint = None  # a multivariate law for all the model's parameters
        self._factors: dict[str, Any] = dict.fromkeys(kinds)
        if isinstance(prior, Mapping):
            if unknown := [name for name in prior if name not in kinds]:
                raise ValueError(f"prior names {unknown}, but the parameters are {list(kinds)}")
            self._factors |= prior
        elif prior is None or isinstance(prior, str) or len(own) == 1:
            self._factors |= dict.fromkeys(own, prior)
        elif getattr(prior, "dim", None) == model.space.size == len(own):
            self._factors, self._joint = self._factors | dict.fromkeys(own, "joint"), prior
        else:
            raise ValueError(
                f"prior must be a mapping by name, since {model!r} has the parameters "
                f"{own}; one distribution will do only if it is multivariate, of that size"
            )
        self._log_cut = 0.0  # the log of the mass that lies within the model's bounds
        self._exact = self._joint is None  # whether that is all the normalizer
        for name, factor in self._factors.items():
            if factor is not None and not (self._joint and name in own):
                kinds[name] = self._read(name, factor, kinds[name])
        self.space = Space(kinds)
        self.narrowed = {k: p for k, p in extended.bounds.items() if p is not kinds[k]}
        self._jeffreys = [name for name, factor in self._factors.items() if factor == "jeffreys"]
        self._limit = np.full(self.space.size, np.inf)
        for name, kind in kinds.items():
            if isinstance(kind, Interval) and kind.finite_ends:
                self._limit[self.space.slices[name]] = _EDGE

    def _read(self, name: str, factor: Any, kind: Parameter) -> Parameter:
        """Check one parameter's prior, and return the range that it leaves."""
        if isinstance(factor, str) and factor in _NAMED:
            if factor == "jeffreys" and name in self.extended.unknowns:
                raise ValueError(f"prior='jeffreys' is for the model's parameters, not {name!r}")
            return kind
        bases = [base.__name__ for base in type(factor).__mro__]
        if not hasattr(factor, "logpdf") or "type" in bases or "DiscreteDistribution" in bases:
            raise ValueError(
                f"the prior for {name!r} must be 'uniform', 'jeffreys' or a continuous SciPy "
                f"distribution, not {factor!r:.80}"
            )
        try:
            _log_law(factor, kind, kind.constrain(np.zeros((1, kind.free.sum()))))
        except ValueError as error:
            raise ValueError(
                f"the prior for {name!r} does not fit its shape {kind.shape}: give a univariate "
                "law for each entry or a multivariate one for a vector, stats.dirichlet for "
                f"shares, or stats.invwishart for a covariance ({error})"
            ) from None
        if not (isinstance(kind, Interval) and hasattr(factor, "support")):
            self._exact &= not hasattr(factor, "support") and not getattr(kind, "finite_ends", 0)
            return kind
        ends = (np.broadcast_to(end, kind.shape).ravel() for end in factor.support())
        low, high = (np.clip(end, kind.low, kind.high).reshape(kind.shape) for end in ends)
        # Of the two tails, the smaller keeps its digits.
        log_above = getattr(factor, "logccdf", None) or factor.logsf
        tails = np.array(
            [[factor.logcdf(high), factor.logcdf(low)], [log_above(low), log_above(high)]]
        )
        whole, outside = np.where(tails[0, 0] < tails[1, 0], tails[0], tails[1])
        if not ((low < high) & (whole > outside)).all():
            raise ValueError(
                f"the prior for {name!r} has no mass in its bounds {kind.low, kind.high}"
            )
        self._log_cut += np.sum(whole + np.log(-np.expm1(outside - whole)))
        same = (low.ravel() == kind.low).all() and (high.ravel() == kind.high).all()
        return kind if same else Interval.given(f"the prior for {name!r}", (low, high))

    @property
    def surely_proper(self) -> bool:
        """Whether the density is known to have a finite integral."""
        kinds = self.space.parameters
        flat = [kinds[name] for name, factor in self._factors.items() if factor == "uniform"]
        return not self._jeffreys and all(map(_has_volume, flat))

    def log_density(self, u: Array, thetas: Thetas, *, narrow: bool = False) -> Array:
        """The log density at rows u, given the `thetas` there; see `log_normalizer`.

        A default factor has mass 1, but may be too wide to integrate. `narrow` makes it normal.
        """
        total = np.where((np.abs(u) <= self._limit).all(1), -self._log_cut, -np.inf)
        wide = u.copy() if self.narrowed else u  # the default priors read the model's own u
        for name in self.narrowed:
            entries = thetas[name].reshape(len(u), -1)
            wide[:, self.space.slices[name]] = self.narrowed[name].inverse(entries)
        for name, factor in self._factors.items():
            kind, own = self.space.parameters[name], u[:, self.space.slices[name]]
            if factor is None and narrow:
                total -= (np.square(own) + np.log(2 * np.pi)).sum(1) / 2
            elif factor is None:
                total += self.extended.default_log_prior(name, wide)
            elif factor == "uniform" and _has_volume(kind):
                total += kind.default_log_prior(own)
            else:
                total += kind.log_jacobian(own)
                if not isinstance(factor, str):
                    total += _log_law(factor, kind, thetas[name])
        if self._joint is not None:
            total += self._joint.logpdf(np.column_stack(list(self.extended.base(thetas).values())))
        if self._jeffreys and (held := np.isfinite(total)).any():
            total[held] += self._log_jeffreys(self.extended.base(thetas.take(held)))
        return np.asarray(np.where(total < np.inf, total, -np.inf))

    def _log_jeffreys(self, thetas: Thetas) -> Array:
        """½ log det of I_XY, within the block of the parameters that take this prior."""
        model = self.extended.model
        if (joint := model.joint_information(thetas)) is None:
            if model.space.size > 2:
                raise ValueError(
                    "prior='jeffreys' needs a numerical I_XY at every theta, which is too slow "
                    f"past 2 parameters, and {model!r} has {model.space.size}; use another"
                )
            joint = np.array([self._joint_information(thetas, g) for g in range(thetas.count)])
        every = np.arange(self.space.size)
        block = np.hstack([every[self.space.slices[name]] for name in self._jeffreys])
        return np.asarray(np.linalg.slogdet(joint[:, block[:, None], block])[1] / 2)

    def _joint_information(self, thetas: Thetas, index: int) -> Array:
        truth = Truth(self.extended.model, thetas.one(index), pilot_size=512)
        try:
            return np.asarray(matrices(truth, truth.rule(0))[0])
        except ValueError, OverflowError:  # so extreme a θ that the sampler fails
            return np.zeros((truth.model.space.size,) * 2)

    def escapes(self, f: LogDensity, peak: Peaks) -> str | None:
        """The parameter, if any, along which exp f keeps its mass to the end of the range."""
        edge, center = np.diag(np.minimum(self._limit - 1, 1e15)), peak.center[0]
        far = np.where(np.vstack([edge, edge]) > 0, np.vstack([edge, -edge]), center)
        width = np.log(np.abs(far - center).max(1) / np.tile(peak.deviations[0], 2))
        held = (f(far) + np.fmax(width, 0) > peak.height[0] - _HELD).reshape(2, -1).any(0)
        held |= np.abs(center) > edge.diagonal() / 2
        return self.space.names[held.argmax()] if held.any() else None

    def check_informed(self, f: LogDensity, peak: Peaks) -> None:
        """Refuse a peak that spreads over the flat default of a user's unbounded parameter.

        The answer would then come from that prior's arbitrary width.
        """
        model = self.extended.model
        for name, kind in () if model.trusted else model.space.parameters.items():
            if self._factors[name] is None and isinstance(kind, Interval) and kind.finite_ends < 2:
                entries = np.eye(self.space.size, dtype=bool)[self.space.slices[name]]
                far = np.array([-0.5, 0.5])[:, None, None] * kind.flat_width
                if (
                    (f(np.where(entries, far, peak.center[0])) > peak.height[0] - _HELD)
                    .all(0)
                    .any()
                ):
                    raise ValueError(
                        f"{name!r} is unbounded, and the data may say nothing of it, as when a "
                        "class has no labeled row. No default prior suits every unit, so give it "
                        f"finite bounds or a prior, such as prior={{{name!r}: stats.norm(0, 10)}}"
                    )

    def _jeffreys_is_apart(self, rng: np.random.Generator) -> bool:
        """Whether any Jeffreys factor is free of the parameters that have their default prior."""
        if not self._jeffreys:
            return True
        u = np.zeros((2, self.space.size))
        for name in (name for name, factor in self._factors.items() if factor is None):
            u[:, self.space.slices[name]] = rng.normal(size=(2, 1))
        first, second = self._log_jeffreys(self.extended.base(self.space.constrain(u)))
        return bool(abs(first - second) < 1e-9)

    @cached_property
    def log_normalizer(self) -> float | None:
        """The log of the integral of `log_density` over the valid θ; None if it is improper."""
        model, rng = self.extended.model, np.random.default_rng(0)

        def f(u: Array, sets: Array | None = None) -> Array:
            rows = u.reshape(-1, u.shape[-1])
            values = self.log_density(rows, self.space.constrain(rows), narrow=narrow)
            return values.reshape(u.shape[:-1])

        def valid(u: Array) -> Array:
            return model.valid(self.extended.base(self.space.constrain(u)))

        whole = valid(rng.logistic(size=(512, self.space.size))).all()
        narrow = bool(whole) and self._jeffreys_is_apart(rng)
        if (known := self.surely_proper and self._exact) and whole:
            return 0.0
        peaks = climb(f, Peaks.at(f, np.zeros((1, self.space.size))))
        if not self.surely_proper and (not peaks.converged[0] or self.escapes(f, peaks)):
            return None
        # The edge of the valid θ is a jump, which a lattice resolves slowly.
        integral = by_lattice(f, peaks, 1e-8, 1e5) if whole else None
        points = (integral or by_sampling(f, peaks, 2**15 if whole else 2**18, rng)).points
        log_valid = log_sum_exp(points.log_weight[valid(points.u), None])[0]
        return float(log_valid - known * points.log_total)


def _has_volume(kind: Parameter) -> bool:
    return kind.finite_ends == 2 if isinstance(kind, Interval) else not isinstance(kind, Covariance)


def _log_law(law: Any, kind: Parameter, values: Array) -> Array:
    """A SciPy law's log density, taken independently over the parts of a parameter that it fits."""
    if hasattr(law, "support"):  # univariate: for each entry, of which a constraint must leave one
        if not isinstance(kind, Interval) and kind.shape[-1] != 1 + isinstance(kind, Simplex):
            raise ValueError("this law is univariate")
        entries = values if isinstance(kind, Interval) else values[..., 0]
        each = law.logpdf(entries)
        if np.shape(each) != entries.shape:
            raise ValueError("this law's own parameters have another shape")
    elif isinstance(kind, Interval):
        if (size := getattr(law, "dim", 0)) not in (values[0].size, *kind.shape[-1:]):
            raise ValueError(f"this law has {size or 'other'} dimensions")
        each = law.logpdf(values.reshape(-1, size))
    else:  # SciPy holds these along a last axis, and raises at any that rounding has spoilt
        assert isinstance(kind, Simplex | Covariance)
        sound = kind.sound(values)
        items = values[sound].reshape(-1, *kind.shape[-1 - isinstance(kind, Covariance) :])
        each = np.full((len(values), values[0].size // np.prod(items.shape[1:])), -np.inf)
        if len(items):
            each[sound] = np.reshape(law.logpdf(np.moveaxis(items, 0, -1)), (-1, each.shape[1]))
    return np.asarray(np.reshape(each, (len(values), -1)).sum(1))
