"""H, the Hessian at θ of the expected loss of the plug-in rule."""

from functools import partial

import numpy as np

from ..data.truth import Rule, Truth
from ..losses.base import Loss
from ..losses.standard import as_loss
from ..models.discriminant import Discriminant
from ..numerics.arrays import Array
from ..numerics.quadrature import MAX_GRID_DIMENSION
from ..numerics.refinement import settle
from .boundary import Lines, Sweep
from .information import FisherInformation, gram, integrate, log_risks, noise


def loss_hessian(truth: Truth, loss: Loss, information: FisherInformation) -> tuple[Array, float]:
    """Return H in the free entries, and the relative error of the risks that follow from it."""
    size = truth.model.space.size
    if not loss.smooth and truth.model.discrete.all():
        return np.zeros((size, size)), 0.0  # a small change of θ changes no decision
    compute = partial(_integrated, truth, loss, information)
    if type(loss).__module__ != as_loss.__module__:  # a user's loss may change between calls
        return compute()
    return truth.shared(f"H {loss.name} {hash(information.vectors.tobytes())}", compute)


def _integrated(truth: Truth, loss: Loss, information: FisherInformation) -> tuple[Array, float]:
    model, floor = truth.model, noise(truth)

    def summary(hessian: Array) -> Array:
        weights = ((hessian @ information.vectors) * information.vectors).sum(0)
        risks = log_risks(weights, information.spectrum, floor)
        return np.concatenate([risks, weights / np.exp(risks[0])])

    def on_lines(parts: list[Lines]) -> tuple[Array, float]:
        points = sum(len(part.scan[0]) for part in parts)
        crossings = sum(len(part.crossings[0]) for part in parts)
        cost = points * 3e-8 * len(model.labels) * (model.n_features + 2) * (2 - model.trusted)
        total = sum((part.hessian() for part in parts), np.zeros_like(information.joint))
        return total, cost + 2 * crossings * truth.row_cost

    if known := truth.discriminant:
        compute = partial(discriminant_hessian, known, loss)
        random = not known.gridded if loss.smooth else known.rank - 2 > MAX_GRID_DIMENSION
        on_grid, at_random = (None, compute) if random else (compute, None)
        found = settle(on_grid, at_random, summary, truth.patience)
    elif loss.smooth:
        on = lambda rule: (rule_hessian(truth, loss, rule), truth.cost(rule))  # noqa: E731
        found = integrate(truth, on, summary, for_hessians=True)
    else:
        sweep, several = Sweep(truth), model.n_features > 1
        found = settle(
            (lambda level: on_lines(sweep.lines(level))) if sweep.grids else None,
            (lambda level, seed: on_lines(sweep.scattered(level, seed))) if several else None,
            summary,
            truth.patience,
        )
    # Where the boundary ends or turns a corner, a level of a grid gains little on the last.
    error = found.error * (1 if loss.smooth or np.ndim(found.bias) else 3)
    return found.value, max(error, 0.0 if model.trusted else truth.score_error)


def rule_hessian(truth: Truth, loss: Loss, rule: Rule) -> Array:
    """H for a smooth loss, under `rule`."""
    total = np.zeros((truth.model.space.size,) * 2)
    for part, _, of_y in truth.score_blocks(rule):
        total += gram(loss.curvature(part.log_p, part.y, of_y), part.mass)
    return total


def discriminant_hessian(
    known: Discriminant, loss: Loss, level: int, seed: int = 0
) -> tuple[Array, float]:
    """H for linear odds, and its cost in rough seconds."""
    classes = np.arange(len(known.weights))

    def curvature(log_p: Array) -> Array:
        """The loss's Hessian in the logits."""
        scores = np.eye(len(classes))[:, None] - np.exp(log_p.T)
        roots = loss.curvature(log_p, np.broadcast_to(classes[:, None], log_p.shape), scores)
        return np.asarray((roots.transpose(1, 2, 0) @ roots.swapaxes(0, 1)).transpose(1, 2, 0))

    if not loss.smooth:
        return known.boundary(level, seed)
    start = known.level(8) if known.rank <= 2 else max(0, known.level(4) - 1) * (known.rank == 3)
    return known.integrate(curvature, level + start * known.gridded, seed)
