"""Refuse data that cannot identify the rule: it leaves a direction open, or two classes unnamed."""

from collections.abc import Sequence
from itertools import combinations, compress
from typing import Any

import numpy as np
lazy from scipy.optimize import least_squares

from ..data.truth import Truth
from ..kinds.kind import Kind
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array
from .first_order import Curve


def check_identified(
    truth: Truth, kinds: Sequence[Kind], curve: Curve, sizes: Sequence[Array]
) -> None:
    """Check each set of `kinds` that stands in for the labels at some of the `sizes`."""
    present = np.stack([size[sizes[0] == 0] > 0 for size in sizes], 1)
    for held in np.unique(present[present[:, 2:].any(1)], axis=0):
        some = list(compress(kinds, held[2:]))
        if not np.isfinite(curve.risk(*held)):
            cause = "some change of the parameters alters the rule, but not the law of this data"
        elif pair := next(iter(twins(truth, some)), None):
            cause = "it is explained as well with the classes {!r} and {!r} swapped".format(*pair)
        else:
            continue
        raise ValueError(
            f"with n=0, {' and '.join(map(repr, some))} cannot identify the rule: {cause}. "
            "Add labeled examples"
        )


def twins(truth: Truth, kinds: Sequence[Kind] = ()) -> dict[tuple[Any, Any], Theta]:
    """For each two classes that the `kinds` cannot tell apart, a θ that swaps them, if any does."""
    labels, found = truth.model.labels.tolist(), {}
    for first, second in combinations(range(len(labels)), 2):
        order = [{first: second, second: first}.get(k, k) for k in range(len(labels))]
        if all(kind._confuses(first, second) for kind in kinds) and (twin := _twin(truth, order)):
            found[labels[first], labels[second]] = twin.one(0)
    return found


def _twin(truth: Truth, order: list[int]) -> Thetas | None:
    """The θ at which the model has its true law, but with the classes in another `order`."""
    if known := (model := truth.model).relabel(truth.thetas, order):
        return known
    x = truth.pilot[0][: 32 + model.space.size]
    log_marginal = model.log_marginal(truth.thetas, x)
    wanted = model.log_table(truth.thetas, x)[order]

    def misfit(u: Array) -> Array:
        table = model.log_table(model.space.constrain(u[None]), x)
        gap = np.logaddexp(table - log_marginal, -30) - np.logaddexp(wanted - log_marginal, -30)
        return np.asarray(np.nan_to_num(gap, nan=30, posinf=30).ravel())

    u = model.space.unconstrain(truth.theta)
    for start in u, -u, model.space.unconstrain(model.probes().one(0)):
        if (fit := least_squares(misfit, start, x_scale="jac", max_nfev=50)).cost < 1e-9:
            return model.space.constrain(fit.x[None])
    return None
