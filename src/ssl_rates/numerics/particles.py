"""Weighted draws from a density in many dimensions, starting from its modes.

Importance sampling from a Student t about each mode is enough once there is some data. Where it
is not, the draws are annealed from the t to the density by sequential Monte Carlo (Del Moral,
Doucet and Jasra, 2006).
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln

from .arrays import Array, log_sum_exp
from .modes import LogDensity, Mode, log_share


def effective_share(log_weight: Array) -> float:
    """The effective sample size, as a share of the actual one."""
    weight = np.exp(log_weight - log_weight.max())
    return float(np.nan_to_num(weight.mean() ** 2 / np.square(weight).mean()))


def sample(
    f: LogDensity, modes: list[Mode], count: int, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Return two independent sets of points and log weights; each sums to about ∫ exp f.

    The heaviest mode gets `count` points in each set. The gap between the sets shows the error.
    """
    top = max(mode.log_mass for mode in modes)
    halves: list[list[tuple[Array, Array]]] = [[], []]
    for which, mode in enumerate(modes):

        def target(z: Array, which: int = which, mode: Mode = mode) -> Array:
            u = mode.center + z @ mode.root.T
            return np.asarray(f(u) + log_share(modes, which, u) - mode.height)

        pairs = int(count / 2 * max(np.exp((mode.log_mass - top) / 2), 1 / 8))
        for half, (z, log_weight) in zip(
            halves, _about(target, len(mode.center), pairs, rng), strict=True
        ):
            half.append((mode.center + z @ mode.root.T, log_weight + mode.log_mass))
    return [
        (np.vstack([u for u, _ in half]), np.concatenate([w for _, w in half])) for half in halves
    ]


class _Student:
    """A spherical t law, with tails as heavy as the dimension allows without wasting draws."""

    def __init__(self, center: Array, scale: float = 1.0) -> None:
        self.center, self.scale, self.freedom = center, scale, 2.0 * len(center) + 6

    def draw(self, pairs: int, rng: np.random.Generator) -> Array:
        """Antithetic pairs: row i + pairs mirrors row i."""
        radius = np.sqrt(self.freedom / rng.chisquare(self.freedom, (pairs, 1)))
        z = self.scale * radius * rng.standard_normal((pairs, len(self.center)))
        return np.asarray(self.center + np.vstack([z, -z]))

    def log_density(self, z: Array) -> Array:
        size, spread = len(self.center), self.freedom * self.scale**2
        power = (self.freedom + size) / 2
        constant = gammaln(power) - gammaln(self.freedom / 2) - size / 2 * np.log(np.pi * spread)
        return np.asarray(constant - power * np.log1p(np.square(z - self.center).sum(1) / spread))


def _about(
    target: LogDensity, size: int, pairs: int, rng: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Two weighted sets for a target that is roughly a standard normal."""
    proposal = _Student(np.zeros(size))
    for attempt in range(2):
        sets = [proposal.draw(pairs, rng) for _ in range(2)]
        ratios = [target(z) - proposal.log_density(z) for z in sets]
        share = effective_share(np.concatenate(ratios))
        if share > (0.6, 0.2)[attempt]:
            return [(z, r - np.log(len(r))) for z, r in zip(sets, ratios, strict=True)]
        if attempt == 0:
            # Skew moves the mean off the mode, and the odd part of the log ratio says how far.
            offsets = np.vstack([z[:pairs] for z in sets])
            odd = np.concatenate([r[:pairs] - r[pairs:] for r in np.fmax(ratios, -100.0)]) / 2
            odd = np.clip(odd, -(limit := np.quantile(np.abs(odd), 0.9)), limit)
            shift = np.linalg.lstsq(offsets, odd)[0] * (len(odd) > 2 * size)
            proposal = _Student(np.clip(shift, -1, 1), 1.03)
    # The target may have mass far from this mode. Starts of different widths find it, or disagree.
    return [_anneal(target, _Student(proposal.center, width), pairs, rng) for width in (1.5, 2.5)]


def _anneal(
    target: LogDensity, proposal: _Student, pairs: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Carry draws from the proposal to the target, along their geometric path."""
    z = proposal.draw(pairs, rng)
    ratio, (count, size) = target(z) - proposal.log_density(z), z.shape
    heat, log_total, stride = 0.0, 0.0, 0.7
    if not np.isfinite(ratio).any():
        return z, ratio
    while heat < 1:
        goal = np.isfinite(ratio).mean() / 2
        step = 1 - heat
        if effective_share(step * ratio) < goal:
            excess = lambda t, r=ratio, g=goal: effective_share(np.exp(t) * r) - g  # noqa: E731
            step = max(np.exp(brentq(excess, -700, np.log(step), xtol=0.05)), min(step, 0.01))
        heat = 1.0 if step == 1 - heat else heat + step
        log_sum = float(log_sum_exp((step * ratio)[:, None])[0])
        log_total += log_sum - np.log(count)
        weight = np.exp(step * ratio - log_sum)

        # Crank–Nicolson moves about a normal fit, shrunk since there are few draws to fit it.
        mean = weight @ z
        spread = (z - mean).T * weight @ (z - mean)
        shrink = 4 * size / (count + 4 * size)
        root = np.linalg.cholesky((1 - shrink) * spread + shrink * np.diag(np.diag(spread) + 1e-6))
        chosen = np.searchsorted(
            np.cumsum(weight), (np.arange(count) + rng.random()) / count * 0.999999
        )
        z, ratio = z[chosen], ratio[chosen]
        white, traveled = np.linalg.solve(root, (z - mean).T).T, 0.0
        energy = proposal.log_density(z) + heat * ratio + np.square(white).sum(1) / 2
        for _ in range(60):
            new_white = np.sqrt(1 - stride**2) * white + stride * rng.standard_normal(z.shape)
            new_z = mean + new_white @ root.T
            base = proposal.log_density(new_z)
            new_ratio = target(new_z) - base
            new_energy = base + heat * new_ratio + np.square(new_white).sum(1) / 2
            accept = new_energy - energy > -rng.standard_exponential(count)
            for old, new in (
                (z, new_z),
                (white, new_white),
                (ratio, new_ratio),
                (energy, new_energy),
            ):
                old[accept] = new[accept]
            traveled += accept.mean() * stride**2
            stride = min(1.0, stride * np.exp(accept.mean() - 0.35))
            if traveled > (1.5 if heat < 1 else 3):
                break
    return z, np.full(count, log_total - np.log(count))
