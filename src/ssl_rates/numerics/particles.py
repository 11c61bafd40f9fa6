"""Weighted draws from a batch of densities in many dimensions, starting from their peaks.

Importance sampling from a Student t about each peak is enough once there is some data. Where it
is not, the draws are annealed from the t to the density by waste-free sequential Monte Carlo
(Dau and Chopin, 2022).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import gammaln, ndtri

from .arrays import Array, log_sum_exp
from .modes import LogDensity, Peaks, derivatives, triangular

_EVEN = 0.5  # the effective share of the draws that an annealing step keeps
_SLICE = np.linspace(-3.5, 3.5, 15)  # asinh of the deviations at which an axis is sampled
_KNOTS = np.linspace(-3.5, 3.5, 29)  # normal quantiles, between which a warp is straight


def _effective_share(log_weight: Array) -> Array:
    """The effective sample size along the last axis, as a share of the actual one."""
    weight = np.exp(log_weight - log_weight.max(-1, keepdims=True))
    return np.asarray(np.nan_to_num(weight.mean(-1) ** 2 / np.square(weight).mean(-1)))


def sample(
    f: LogDensity,
    peaks: Peaks,
    pairs: int,
    parts: int,
    rng: np.random.Generator,
    *,
    anneal: bool,
    guide: LogDensity | None = None,
) -> tuple[Array, Array]:
    """Return points u, as (peaks, parts, 2 · pairs, dimension), and their log weights.

    The parts are independent, and over a set's peaks the weights of each sum to about ∫ exp f.
    Whether to `anneal` must not be judged from these draws: to redo those whose weights are
    uneven would leave the rest too close to normal. The `peaks` may be those of a wider density,
    the `guide`, from which the annealing then sets out.
    """
    target, (count, size) = partial(_target, f, peaks), peaks.center.shape
    if anneal:  # a whole Hessian is worth no more than twice the draws
        first = partial(_target, guide or f, peaks)
        warp, full = _Warp(first, peaks), size**2 <= 4 * pairs * parts
        starts = _reshaped(partial(warp.density, first), count, size, full=full)
        r, log_weight = _anneal(partial(warp.density, target), starts, pairs, parts, rng)
        u, _ = warp.place(r.reshape(count, -1, size), np.arange(count))
        return u.reshape(r.shape), log_weight
    z = _student((count, parts), pairs, size, rng)
    u = peaks.center[:, None, None] + z @ peaks.root.mT[:, None]
    values = target(u.reshape(count, -1, size), np.arange(count)).reshape(u.shape[:-1])
    return u, values - _log_student(z) + peaks.log_volume[:, None, None] - np.log(2 * pairs)


def _target(f: LogDensity, peaks: Peaks, u: Array, which: Array | None = None) -> Array:
    """The part of its set's density that each of the peaks `which` answers for."""
    assert which is not None
    return np.asarray(f(u, peaks.sets[which]) + peaks.log_share(which, u))


class _Warp:
    """The targets in coordinates r that make a slice along each axis of their peaks normal.

    So a target that is a product over those axes becomes normal, whatever its skew and tails.
    """

    def __init__(self, target: LogDensity, peaks: Peaks) -> None:
        self.center, self.root = peaks.center, triangular(peaks.root)
        count, size = self.center.shape
        stops = np.sinh(_SLICE)[:, None] * self.root.mT[:, :, None]
        values = target(self.center[:, None] + stops.reshape(count, -1, size), np.arange(count))
        values = values.reshape(count, size, -1)
        # A wall may stand anywhere between two stops, so no fall is taken to be very steep.
        fall = np.fmin(values.max(2, keepdims=True) - values, 1 + 2 * np.sinh(_SLICE) ** 2)
        # The signed root of the fall is nearly straight, and so is the thing to interpolate.
        root = np.sqrt(2 * fall) * np.sign(np.arange(len(_SLICE)) - values.argmax(2)[..., None])
        edges = np.sinh(np.linspace(_SLICE[0], _SLICE[-1], 129))
        middle = (edges[1:] + edges[:-1]) / 2
        basis = np.array([np.interp(middle, np.sinh(_SLICE), e) for e in np.eye(len(_SLICE))])
        mass = (np.exp(-np.square(root @ basis) / 2) + 1e-9) * np.diff(edges)
        r = ndtri(mass.cumsum(2)[..., :-1] / mass.sum(2, keepdims=True)).reshape(count * size, -1)
        self.knots = np.array([np.interp(_KNOTS, own, edges[1:-1]) for own in r])

    def place(self, r: Array, which: Array) -> tuple[Array, Array]:
        """The points u, and the log of the volume that a unit of r has there."""
        size, spacing = r.shape[-1], _KNOTS[1] - _KNOTS[0]
        position = (r - _KNOTS[0]) / spacing
        cell = position.astype(int).clip(0, len(_KNOTS) - 2)
        index = cell + (which[:, None, None] * size + np.arange(size)) * len(_KNOTS)
        low = self.knots.take(index)
        rise = self.knots.take(index + 1) - low
        u = self.center[which, None] + (low + rise * (position - cell)) @ self.root[which].mT
        log_scale = np.log(np.einsum("sii->si", self.root[which]) / spacing).sum(1, keepdims=True)
        return u, np.log(rise.prod(-1)) + log_scale

    def density(self, target: LogDensity, u: Array, sets: Array | None = None) -> Array:
        assert sets is not None
        points, log_volume = self.place(u, sets)
        return np.asarray(target(points, sets) + log_volume)


def _reshaped(target: LogDensity, count: int, size: int, *, full: bool) -> Peaks:
    """Peaks with the slope and curvature that their targets show over one deviation.

    A slope there means skew, and often mass far away. A wider start finds it.
    """
    at = Peaks.at(target, np.zeros((count, size)), np.eye(size), np.arange(count))
    gradient, hessian = derivatives(target, at, 1.0, full=full)
    values, vectors = np.linalg.eigh(np.nan_to_num(-hessian))
    change = vectors * np.clip(values, 0.25, 16)[:, None] ** -0.5 @ vectors.mT
    root, move = at.root @ change, np.clip(change @ np.nan_to_num(gradient)[..., None], -1, 1)
    widths = 1 + np.minimum(
        np.linalg.norm(move, axis=1, keepdims=True) / 1.5, 1.4 / move.shape[1] ** 0.5
    )
    return replace(at, center=at.center + (root @ move)[..., 0], root=root * widths)


def _freedom(size: int) -> float:
    """Tails as heavy as the dimension allows without wasting draws."""
    return size + 2.0


def _student(shape: tuple[int, ...], pairs: int, size: int, rng: np.random.Generator) -> Array:
    """Antithetic draws from a spherical t law, as (*shape, 2 · pairs, size)."""
    radius = np.sqrt(_freedom(size) / rng.chisquare(_freedom(size), (*shape, pairs, 1)))
    z = radius * rng.standard_normal((*shape, pairs, size))
    return np.stack([z, -z], -2).reshape(*shape, -1, size)


def _log_student(z: Array) -> Array:
    size, freedom = z.shape[-1], _freedom(z.shape[-1])
    power = (freedom + size) / 2
    constant = gammaln(power) - gammaln(freedom / 2) - size / 2 * np.log(np.pi * freedom)
    return np.asarray(constant - power * np.log1p(np.vecdot(z, z) / freedom))


def _anneal(
    target: LogDensity, peaks: Peaks, pairs: int, parts: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Carry draws from each peak's t to its target on their geometric path: u and log weights."""
    (count, size), draws = peaks.center.shape, 2 * pairs

    def place(live: Array, z: Array) -> Array:
        return np.asarray(
            peaks.center[live, None] + z.reshape(len(z), -1, size) @ peaks.root[live].mT
        )

    def log_ratio(live: Array, z: Array) -> Array:
        values = target(place(live, z), peaks.sets[live])
        return np.asarray(values.reshape(z.shape[:-1]) - _log_student(z))

    live, heat = np.arange(count), np.zeros((count, 1, 1))
    z = _student((count, parts), pairs, size, rng)
    ratio, stride = log_ratio(live, z), np.full((count, 1, 1), 0.8)
    log_weight = np.zeros(ratio.shape) + peaks.log_volume[:, None, None] - np.log(draws)
    while True:
        # The longest of these steps that keeps the weights even enough.
        steps = (1 - heat[live, 0]) * 0.7 ** np.arange(12)
        pooled = ratio[live].reshape(len(live), -1)
        goal = _EVEN * np.isfinite(pooled).mean(1)
        even = np.array([_effective_share(t[:, None] * pooled) >= goal for t in steps.T])
        even[-1], even[0] = True, even[0] | (steps[:, 0] < 0.01)
        step = steps[np.arange(len(live)), even.argmax(0), None, None]
        log_step = step * ratio[live]
        log_weight[live[even[0]]] += log_step[even[0]]
        live, step, log_step = live[~even[0]], step[~even[0]], log_step[~even[0]]
        if not len(live):
            return place(np.arange(count), z).reshape(z.shape), log_weight
        log_sum = log_sum_exp(log_step, 2)[..., None]
        log_weight[live] += log_sum - np.log(draws)
        heat[live] += step
        weight = np.where(log_sum > -np.inf, np.exp(log_step - log_sum), 1 / draws)
        state = z[live], ratio[live], stride[live]
        z[live], ratio[live], stride[live] = _move(
            partial(log_ratio, live), state, weight, heat[live], rng
        )


def _fitted(z: Array, weight: Array) -> tuple[Array, Array]:
    """For each part, a mean and a root from the others. Its own draws would bias its total."""
    _, parts, draws, size = z.shape
    others = (1 - np.eye(parts)) / (parts - 1)
    mean = others @ (weight[:, :, None] @ z)[:, :, 0]
    spread = np.einsum("pq,cqij->cpij", others, (z * weight[..., None]).mT @ z)
    spread -= mean[..., None] * mean[..., None, :]
    shrink = 8 * size / ((parts - 1) * draws + 8 * size)  # since there are few draws to fit it
    spread = spread * (1 - shrink + shrink * np.eye(size)) + 1e-6 * np.eye(size)
    return mean[:, :, None], np.linalg.cholesky(spread)


def _move(
    log_ratio: Callable[[Array], Array],
    state: tuple[Array, Array, Array],
    weight: Array,
    heat: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Resample the starts of short chains, and keep every state of them.

    The moves are Crank–Nicolson steps that preserve a t law fitted to the weighted draws.
    """
    z, ratio, stride = state
    (*shape, draws, size), (mean, root) = z.shape, _fitted(z, weight)
    # Chains grow with the dimension, since each step then changes less.
    length = next(k for k in range(2 * int(np.ceil(size**0.75)), 0, -1) if draws % k == 0)
    marks = (np.arange(draws // length) + rng.random((*shape, 1))) / (draws // length)
    rows = np.arange(weight.size // draws).reshape(*shape, 1)
    chosen = np.searchsorted((weight.cumsum(-1) + rows).ravel(), 0.999999 * marks + rows)
    z, ratio = z.reshape(-1, size)[chosen], ratio.ravel()[chosen]
    white = (z - mean) @ np.linalg.inv(root).mT
    energy = _log_student(z) + heat * ratio - _log_student(white)
    states, freedom = [], _freedom(size)
    for _ in range(length):
        scale = (freedom + np.vecdot(white, white)) / rng.chisquare(freedom + size, ratio.shape)
        noise = (stride * np.sqrt(scale))[..., None] * rng.standard_normal(z.shape)
        new_white = np.sqrt(1 - stride**2)[..., None] * white + noise
        new_z = mean + new_white @ root.mT
        new_ratio = log_ratio(new_z)
        new_energy = _log_student(new_z) + heat * new_ratio - _log_student(new_white)
        accept = new_energy - energy > -rng.standard_exponential(ratio.shape)
        z, white = (np.where(accept[..., None], *pair) for pair in ((new_z, z), (new_white, white)))
        ratio, energy = np.where(accept, new_ratio, ratio), np.where(accept, new_energy, energy)
        stride = np.minimum(1.0, stride * np.exp(accept.mean((1, 2), keepdims=True) - 0.35))
        states.append((z, ratio))
    z, ratio = (np.concatenate(parts, 2) for parts in zip(*states, strict=True))
    return z, ratio, stride
