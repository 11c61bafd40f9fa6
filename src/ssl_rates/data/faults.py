"""Catch a faulty model before any number comes out of it."""

from typing import Any

import numpy as np

from ..models.family import Family
from ..models.model import Model
from ..models.written import Written, lift
from ..numerics.arrays import Array
from ..numerics.quadrature import MAX_GRID_DIMENSION, thin
from .truth import Rule, Truth

MAX_PARAMETERS = 1200
_Z = 6.0  # a sound model passes a test at this many standard errors but for odds of 1e-9


class MovingSupportError(ValueError):
    """The support changes with θ, so there is no Fisher information."""


def check_model(model: Any, limit: int = MAX_PARAMETERS, what: str = "the theory") -> Family:
    """Return a user's model as a `Family`, unless it has more than `limit` parameters."""
    family = lift(model)
    if family.space.size > limit:
        raise ValueError(
            f"{model!r} has {family.space.size:,} free parameters, past the limit of {limit:,} "
            f"for {what}; use fewer features or classes, or a more constrained family"
        )
    return family


def examine(model: Model, theta: Any) -> Truth:
    """Return the truth at a user's θ, once the model has proved sound there."""
    model = check_model(model)
    truth = Truth(model, model.space.parse(theta))
    if isinstance(model, Written) and model.classes is None:
        model.label_integral.calibrate(truth.thetas)
    if not model.trusted:
        truth.shared("sound", lambda: _check(truth))
    return truth


def _check(truth: Truth) -> None:
    model = truth.model
    log_density = model.log_joint(truth.thetas, *truth.pilot)[0]
    if not np.isfinite(log_density).all():
        x, y = (a[~np.isfinite(log_density)][:1] for a in truth.pilot)
        raise ValueError(
            f"the density and the sampler disagree: the sampler drew x={model.shown(x)[0]}, "
            f"y={model.decode(y)[0]}, where the log density is not finite, or is a mass above 1"
        )
    _check_mass(truth)
    _check_support(truth, rule := _rule(truth))
    _check_sampler(truth, rule, log_density)


def _check_mass(truth: Truth) -> None:
    model, slack = truth.model, 1e-5 + 20 * truth.label_error
    if not truth.label_error < 0.003:
        raise ValueError(
            "the density cannot be integrated over y to better than "
            f"{truth.label_error:.0e}: given x it jumps, or has narrow peaks far apart. Set "
            "`label_support` if y is bounded"
        )
    if truth.grids():
        total, error = truth.nodes(1).mass.sum(), 0.0
    else:
        total, error = (1.0, 0.0) if truth.clouds.fit else truth.clouds.total_mass()
    if abs(np.log(total)) > slack + _Z * error:
        total, digits = total if total < 1e12 else np.inf, 3 if abs(total - 1) > 0.1 else 6
        raise ValueError(
            f"the density integrates to {total:.{digits}g}, not 1. Include every constant and "
            "class weight in it, and set `support` or `label_support` if either is bounded. A "
            "feature must have a density or take whole values: no atoms, and no other steps"
        )
    if model.classes is None and model.has_marginal:
        x = truth.pilot[0][:64]
        integral = np.exp(model.label_rule(truth.thetas, x, 1)[1]).sum(0)
        gap = np.log(integral) - model.log_marginal(truth.thetas, x)
        if not np.abs(gap).mean() < slack:
            raise ValueError("marginal_logpdf disagrees with the integral of logpdf over y")


def _check_support(truth: Truth, rule: Rule) -> None:
    model, steps = truth.model, truth.numerical_scores.steps
    x, y, mass = rule.take(slice(None, None, 1 + len(rule.x) // 1024)).cells

    def lost(moves: Array) -> bool:
        thetas = model.space.shift(truth.theta, 32 * steps * np.vstack([moves, -moves]))
        return bool(np.isinf(model.log_joint(thetas, x[mass > 1e-12], y[mass > 1e-12])).any())

    # Moving all of the parameters at once clears most models in one call.
    if lost(np.random.default_rng(0).choice([-1, 1], (4, len(steps)))):
        for name, move in zip(model.space.names, np.eye(len(steps)), strict=True):
            if lost(move):
                raise MovingSupportError(
                    f"the support moves with {name!r}, so the Fisher information does not exist "
                    "and the theory does not apply; fix the support"
                )


def _rule(truth: Truth) -> Rule:
    """A rule for the bulk of the law, which is a small one where there are many features."""
    if truth.model.n_features <= MAX_GRID_DIMENSION or truth.grids():
        return truth.rule(1 if truth.grids() else 0)
    return truth.on(truth.clouds.bulk(2048, np.random.default_rng(0)))


def _check_sampler(truth: Truth, rule: Rule, log_density: Array) -> None:
    """Compare the sampler's means of some statistics with those that the density implies."""
    model, (x, y) = truth.model, truth.pilot
    independent = truth.grids() or (not rule.exact and truth.clouds.fit)  # of the sampler
    if independent:
        count, largest = len(y), np.abs(log_density).max()
        names, mean, _ = _moments(truth, x, y, np.full(count, 1 / count), log_density)
        x, y, mass = _held_cells(rule)
        _, expected, variance = _moments(truth, x, y, mass, model.log_joint(truth.thetas, x, y)[0])
        variance *= 1 if truth.grids() else 1 + count * (rule.mass @ rule.mass)
        gap, largest = np.abs(mean - expected), np.r_[largest, np.ones(len(names) - 1)]
    else:
        names = [f"the score of {name!r}" for name in model.space.names]
        count = len(scores := truth.scores(x[:4096], y[:4096]))
        gap, variance, largest = np.abs(scores.mean(0)), scores.var(0), np.abs(scores).max(0)
        # A class that is too rare to be drawn has large scores, which the others' mean balances.
        if len(rare := np.setdiff1d(np.arange(len(model.labels)), y[:4096])):
            variance += np.square(truth.scores(x[: len(rare)], rare)).sum(0) / count
    # The second term is Bernstein's, and allows for rare classes.
    allowed = _Z * np.sqrt(variance / count) + _Z * largest / count + 1e-9
    if (gap > allowed).any():
        raise ValueError(
            f"the density and the sampler disagree on {names[(gap / allowed).argmax()]}; "
            "check that logpdf and draw describe the same law"
        )


def _held_cells(rule: Rule) -> tuple[Array, Array, Array]:
    """The cells with mass or, if they are many, enough of them to be far surer than the pilot."""
    x, y, mass = rule.cells
    held = np.flatnonzero(mass > 0)
    index, mass = thin(mass[held], 2**17)
    return x[held[index]], y[held[index]], mass


def _moments(
    truth: Truth, x: Array, y: Array, mass: Array, log_density: Array
) -> tuple[list[str], Array, Array]:
    """The names, means and variances of the log density, and of statistics within ±1.

    Those are the location and the spread of x, split by label.
    """

    def squash(values: Array, like: Array) -> Array:
        low, middle, high = np.quantile(like, [0.1, 0.5, 0.9], axis=0)
        gap = values - middle
        return np.asarray(gap / (np.abs(gap) + np.where(high > low, high - low, 1.0)))

    model, (pilot_x, pilot_y) = truth.model, (part[:512] for part in truth.pilot)
    if model.classes is None:
        t = squash(y, pilot_y)
        labels = {"all y": np.ones(len(y)), "the location of y": t, "the spread of y": t**2}
    else:
        labels = {f"class {label!r}": y == k for k, label in enumerate(model.classes)}
    some = np.unique(np.linspace(0, x.shape[1] - 1, 1 + 128 // len(labels)).astype(int))
    t, split = squash(x.take(some, 1), pilot_x[:, some]), np.array(list(labels.values()), float)
    square, first, second = t * t, split * mass, split**2 * mass
    mean = np.c_[first.sum(1), first @ t, first @ square].T.ravel()
    variance = np.c_[second.sum(1), second @ square, second @ square**2].T.ravel() - mean**2
    parts = (f"the {what} of feature {j}, for " for what in ("location", "spread") for j in some)
    names = ["the mean log density", *(part + name for part in ["", *parts] for name in labels)]
    level = mass @ log_density
    return names, np.r_[level, mean], np.r_[mass @ (log_density - level) ** 2, variance.clip(0)]
