"""The log, squared and 0-1 losses, and the reading of the `loss=` option."""

import numpy as np

from ..models.family import Family
from ..numerics.arrays import Array
from .base import Loss

_FLOOR = -700.0  # e^700 is still finite


class LogLoss(Loss):
    """−log w(y), in nats."""

    name, beta = "log", 1.0

    def decide(self, log_q: Array, y: Array) -> Array:
        return log_q

    def regret(self, log_p: Array, decision: Array, y: Array) -> Array:
        # Σ p (q/p − 1 − log q/p) has no cancellation, even for laws that are 1e-8 apart.
        floored = np.maximum(log_p, _FLOOR)
        gap = decision - floored
        np.maximum(gap, np.where(log_p < _FLOOR, 0.0, -np.inf), out=gap)  # q may vanish with p
        p, change = np.exp(floored), np.expm1(gap)
        regret = np.einsum("k...,k...->...", p, change - gap)
        # The nodes for a real label miss some of a q that is much wider than p.
        missed = -np.einsum("k...,k...->...", p, change)
        return np.asarray(np.where(regret > 1e-4, regret + missed, regret))

    def curvature(self, log_p: Array, y: Array, scores: Array) -> Array:
        return np.asarray(np.exp(log_p / 2)[..., None] * scores)


class BrierLoss(Loss):
    """Half of Σ_k (w_k − 1[y = k])²: the squared loss for finite labels."""

    name, beta = "squared", 0.5

    def decide(self, log_q: Array, y: Array) -> Array:
        return np.asarray(np.exp(log_q))

    def regret(self, log_p: Array, decision: Array, y: Array) -> Array:
        return np.asarray(np.square(decision - np.exp(log_p)).sum(0) / 2)

    def curvature(self, log_p: Array, y: Array, scores: Array) -> Array:
        return np.asarray(np.exp(log_p)[..., None] * scores)


class SquaredLoss(Loss):
    """(w − y)², for a real label. It is exp-concave only if the label is bounded."""

    name = "squared"

    def __init__(self, low: float, high: float) -> None:
        self.beta = 1 / (2 * (high - low) ** 2) or None  # 1 / 8a², with a half the range

    def decide(self, log_q: Array, y: Array) -> Array:
        q = np.exp(log_q)
        return np.asarray((q * y).sum(0, keepdims=True) / q.sum(0))

    def regret(self, log_p: Array, decision: Array, y: Array) -> Array:
        return np.asarray(np.square(decision - self.decide(log_p, y))[0])

    def curvature(self, log_p: Array, y: Array, scores: Array) -> Array:
        deviation = np.exp(log_p) * (y - self.decide(log_p, y))
        return np.asarray(np.sqrt(2) * np.einsum("kb,kbd->bd", deviation, scores)[None])


class ZeroOneLoss(Loss):
    """1 for a wrong class. It is not exp-concave, but see `massart_beta`."""

    name, smooth = "zero_one", False

    def decide(self, log_q: Array, y: Array) -> Array:
        return np.asarray(log_q.argmax(0, keepdims=True))

    def regret(self, log_p: Array, decision: Array, y: Array) -> Array:
        p = np.exp(log_p)
        return np.asarray(p.max(0) - (p * (y == decision)).sum(0))

    def curvature(self, log_p: Array, y: Array, scores: Array) -> Array:
        return np.zeros_like(scores[:1])  # off the boundary, a small change alters no decision


def as_loss(loss: str | Loss, model: Family) -> Loss:
    """Read a user's `loss=`."""
    if isinstance(loss, Loss):
        return loss.for_model(model)
    if not isinstance(loss, str) or loss not in ("log", "squared", "zero_one"):
        raise ValueError(
            f"unknown loss {loss!r:.80}: use 'log', 'squared', 'zero_one' or a CustomLoss"
        )
    if loss == "log":
        return LogLoss()
    if model.classes is not None:
        return BrierLoss() if loss == "squared" else ZeroOneLoss()
    if loss == "zero_one":
        raise ValueError(
            f"loss='zero_one' needs finite labels, but those of {model!r} are real; "
            "use 'log' or 'squared'"
        )
    return SquaredLoss(*model.label_support)
