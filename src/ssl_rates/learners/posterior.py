"""The posterior of one training set as weighted points, with their error."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..numerics.arrays import Array
from ..numerics.integration import MAX_NUMBERS, Integral, Points, by_lattice, by_sampling, merged
from ..numerics.modes import LogDensity, Peaks, canonical
from .objective import Objective
from .predictive import Predictive
from .search import MAX_MODES, PLATEAU, find_modes
from .summary import summarize

_AIM = 0.0125  # which keeps the log evidence to 0.05 at four errors
_ROUGH = 1.5 * _AIM  # past this, a probability may be off by 0.01
_FIRST = 8192  # draws
_SECONDS = 0.2  # a parameter, by the objective's formula; six times that for a rough probability


def integrate(f: Objective, rng: np.random.Generator) -> Integral:
    """Find every mode, and cover them by a lattice or, if none will do, by draws."""
    short, offset = replace(f, data=summarize(f.data, fine=True)), 0.0
    condensed = f.extended.model.n_features == 1 and short.data is not f.data
    modes = find_modes(short if condensed else f, rng)
    check_proper(short if condensed else f, modes)
    if condensed:
        # Use the condensed rows only if they match the real ones across every mode.
        signs = np.vstack([np.eye(f.space.size), -np.ones(f.space.size)])
        probes = np.concatenate(modes.center[:, None] + 3 * signs @ modes.root.mT)
        gaps = f(probes) - short(probes)
        if np.ptp(gaps) < 1e-8 + 1e-14 * abs(modes.height[0]):
            f, offset = short, gaps.mean()

    def shifted(u: Array, sets: Array | None = None) -> Array:
        return np.asarray(f(u) + offset)

    integral = by_lattice(shifted, modes, 1e-9, np.clip(2e7 / (f.rows + 10), 2500, 1e5))
    integral = integral or _sample(f, shifted, canonical(f, modes), rng)
    return replace(integral, error=max(integral.error, _unseen(modes)))


def predictive(f: Objective, points: Points) -> Predictive:
    """The predictor whose posterior is `points`."""
    thetas, log_weight = f.space.constrain(points.u), points.log_weight - points.log_total
    return Predictive(f.extended.model, f.extended.base(thetas), log_weight[None], np.zeros(1, int))


def _sample(f: Objective, shifted: LogDensity, modes: Peaks, rng: np.random.Generator) -> Integral:
    """Draw until the error meets `_AIM`, or that would take too long."""
    size, spent, total = f.space.size, f.seconds, _FIRST
    draw = partial(by_sampling, shifted, modes, rng=rng)
    integral = _tested(f, draw(total), rng)
    # A few unlabeled rows give mass to other namings, and to wide classes, without making them
    # peaks. The posterior of the labels alone covers all that, if it is not far too wide.
    if integral.error > _ROUGH and f.data[0].counts.size and f.data[1].counts.size:
        alone = replace(f, data=(f.data[0], f.data[1].part(slice(0)), *f.data[2:]))
        wide = canonical(alone, find_modes(alone, rng))
        if wide.log_volume.max() < modes.log_volume[0] + 2 * size:
            guided, total = partial(by_sampling, shifted, wide, rng=rng, guide=alone), 4 * _FIRST
            integral, other = (_tested(f, way(total), rng) for way in (draw, guided))
            # Mass that is missed lowers a total, and draws about the peaks can miss it unseen.
            gain = other.points.log_total - integral.points.log_total
            if gain + 2 * integral.error > 1.5 * other.error:
                draw, integral = guided, other
    while True:
        rough = integral.error > _ROUGH and f.extended.model.classes is not None
        affordable = _SECONDS * size * (6 if rough else 1) / (f.seconds - spent)
        useful = 4 * MAX_NUMBERS / size / total  # past that, the error is that of the points kept
        if (growth := min((integral.error / _AIM) ** 2, affordable, useful)) < 1.1:
            return integral
        wanted = np.clip((growth - 1) * total, _FIRST, MAX_NUMBERS / 2 / size / len(modes))
        total += (count := 2 ** int(np.ceil(np.log2(wanted))))
        integral = _tested(f, merged(integral, draw(count), count / total, rng), rng)


def _tested(f: Objective, integral: Integral, rng: np.random.Generator) -> Integral:
    """With an error that is six times a probability's, if need be: test points reweight draws."""
    model, points = f.extended.model, integral.points
    if model.classes is None:
        return integral
    picks = rng.choice(len(points.u), 8, p=np.exp(points.log_weight - points.log_total))
    thetas = f.extended.base(f.space.constrain(points.u[picks]))
    x = np.vstack([model.generate(thetas.one(g), 2, rng)[0] for g in range(len(picks))])
    proba = np.exp([predictive(f, part).log_proba(x) for part in integral.rough])
    error = np.quantile(proba.std(0, ddof=1).max(0), 0.9) / len(proba) ** 0.5
    return replace(integral, error=max(integral.error, 6 * float(error)))


def _unseen(modes: Peaks) -> float:
    """An error that refinement cannot show."""
    if len(modes) > MAX_MODES:
        return np.inf
    # The nodes of a wide plateau miss the gap that a narrow peak takes out of it.
    ratio = np.exp(np.ptp(modes.log_volume))
    return float(min(30 / ratio, 0.01) * (ratio > PLATEAU))


def check_proper(f: Objective, modes: Peaks) -> None:
    """Refuse a posterior that does not integrate, or that rests on a prior of arbitrary width."""
    assert f.prior is not None
    if not f.prior.surely_proper and (name := f.prior.escapes(f, modes[:1])):
        raise ValueError(
            f"the posterior is improper in {name!r}: the prior is improper, and "
            f"{f.data[0].sizes[0]:g} labeled and {f.data[1].sizes[0]:g} unlabeled rows do not pin "
            "it down. Use a proper prior, such as the default, or more labeled rows of every class"
        )
    f.prior.check_informed(f, modes[[modes.log_mass.argmax()]])
