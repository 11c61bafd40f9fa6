"""The first-order risk of a true model, Tr[H (Σ N_k I_k)⁻¹] / 2, as a function of the sizes."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from scipy.linalg import block_diag

from ..data.truth import Truth
from ..fisher.hessian import loss_hessian
from ..fisher.information import FisherInformation, information_of
from ..fisher.kinds import NULL, KindInformation, square_root, whitened, without
from ..losses.base import Loss
from ..losses.standard import LogLoss
from ..numerics.arrays import Array, blocks, quiet


class Curve(Protocol):
    """Risk against the sizes of the labeled, the unlabeled and any other kinds, which broadcast."""

    @property
    def error(self) -> float:
        """The relative numerical error."""

    def risk(self, *sizes: Any) -> Array: ...

    def slopes(self, *sizes: Any) -> Array:
        """∂risk/∂N_k, with the kinds on a last axis."""


def whitened_hessian(
    truth: Truth, loss: Loss, information: FisherInformation
) -> tuple[Array, float]:
    """H in the coordinates of the information's vectors, and its relative error."""
    if isinstance(loss, LogLoss):
        return np.diag(information.shortfall), information.error
    vectors = information.vectors
    if standard := truth.model.standardize(truth.theta):
        theta, forth, back = standard
        truth, vectors, information = Truth(truth.model, theta), forth @ vectors, copy(information)
        information.restate(back, forth)
    hessian, error = loss_hessian(truth, loss, information)
    return vectors.T @ hessian @ vectors, max(error, information.error)


def in_blocks(function: Callable[[Array], Array], sizes: Sequence[Any], width: int) -> Array:
    """Map rows of sizes through a `function` that takes `width` numbers a row to work."""
    arrays = np.broadcast_arrays(*(np.asarray(size, dtype=float) for size in sizes))
    parts = blocks(arrays[0].size, width)
    values = np.concatenate([function(np.stack([a.flat[i] for a in arrays], 1)) for i in parts])
    return values.reshape(arrays[0].shape + values.shape[1:])


@dataclass(frozen=True)
class FirstOrder:
    """Two kinds: the risk is Σ weight / (n + m λ) / 2, over the spectrum λ.

    `weights` holds vᵀ H v for each direction v, and `error` is the relative numerical error. A fit
    that counts unlabeled rows at the `discount` w has the variance (n + w² m λ) / (n + w m λ)².
    """

    spectrum: Array
    weights: Array
    error: float = 0.0
    discount: float = 1.0

    @classmethod
    def of(
        cls, truth: Truth, loss: Loss, information: FisherInformation | None = None
    ) -> FirstOrder:
        if information is None and (standard := truth.model.standardize(truth.theta)):
            return cls.of(Truth(truth.model, standard[0], patience=truth.patience), loss)
        information = information or information_of(truth)
        return cls.of_whitened(information, *whitened_hessian(truth, loss, information))

    @classmethod
    def of_whitened(
        cls, information: FisherInformation, hessian: Array, error: float
    ) -> FirstOrder:
        return cls(information.spectrum, _rounded(np.diag(hessian)), error)

    @classmethod
    def of_hessian(
        cls, information: FisherInformation, hessian: Array, error: float = 0.0
    ) -> FirstOrder:
        weights = ((hessian @ information.vectors) * information.vectors).sum(0)
        return cls(information.spectrum, _rounded(weights), error)

    @classmethod
    def of_log_loss(cls, information: FisherInformation) -> FirstOrder:
        """H = I_XY − I_X, so that Theorem 1 is an equality."""
        if isinstance(information, KindInformation):
            raise ValueError(
                "Theorem 1 is about unlabeled examples, but this information is another kind's; "
                "use asymptotic_risk(..., extra={kind: size})"
            )
        return cls(information.spectrum, information.shortfall, information.error)

    def _terms(self, sizes: Array) -> tuple[Array, Array, Array, Array]:
        """Where the loss cares: the weights, w λ, n + w m λ, and the variance times that."""
        held, n, m = self.weights > 0, sizes[:, :1], sizes[:, 1:]
        shares = self.discount * self.spectrum[held]
        examples = n + np.where(shares > 0, m, 0.0) * shares
        ratio = self.discount + (1 - self.discount) * np.fmin(n / examples, 1)
        return self.weights[held], shares, examples, ratio

    @quiet
    def risk(self, *sizes: Any) -> Array:
        def risk(rows: Array) -> Array:
            weights, _, examples, ratio = self._terms(rows)
            return np.asarray((weights * ratio / examples).sum(1) / 2)

        return in_blocks(risk, sizes, len(self.weights))

    @quiet
    def slopes(self, *sizes: Any) -> Array:
        def slopes(rows: Array) -> Array:
            weights, shares, examples, ratio = self._terms(rows)
            pull = weights / examples**2 / 2
            unlabeled = np.where(shares > 0, pull * shares * (self.discount - 2 * ratio), 0.0)
            return np.stack([(pull * (1 - 2 * ratio)).sum(1), unlabeled.sum(1)], 1)

        return in_blocks(slopes, sizes, len(self.weights))

    def exchange_rate(self, n: Any, m: Any) -> Array:
        return rate(self, [n, m], 1)


def _rounded(weights: Array) -> Array:
    return np.where(weights > 1e-13 * weights.max(), weights, 0.0)


class _Reduced(NamedTuple):
    """The problem in the directions that some kinds teach, and that no unlimited one settles.

    `blind` says that the loss depends on a direction that none of them teaches. `teaches` holds
    each kind's root, less what its first examples would spend on such directions.
    """

    blind: bool
    loss: Array
    roots: list[Array]
    teaches: list[Array]


class ManyKinds:
    """Any kinds, from the `roots` of their information and the loss's `hessian`.

    The model's parameters come first, in coordinates where I_XY = 1. The sum Σ N_k I_k is never
    formed: a QR factorization of the stacked roots keeps sizes of 1 and 10¹⁵ side by side.
    """

    def __init__(self, parts: Sequence[Array], hessian: Array, error: float) -> None:
        stack, size, self.error = np.vstack(parts), len(hessian), error
        stack = np.hstack([stack[:, :size], whitened(stack[:, size:])])
        parts = np.split(stack, np.cumsum([len(part) for part in parts[:-1]]))
        loss = block_diag(square_root(hessian), np.zeros((0, stack.shape[1] - size))).T
        basis = _reach(parts, loss)
        self._roots = [np.asarray(np.linalg.qr(part @ basis, "r")) for part in parts]
        self._loss = basis.T @ loss
        self._reductions: dict[int, _Reduced] = {}

    def risk(self, *sizes: Any) -> Array:
        return self._evaluate(sizes, slopes=False)[..., 0]

    def slopes(self, *sizes: Any) -> Array:
        """At a size of 0 the slope is one-sided. Where the risk is infinite, it is NaN."""
        return self._evaluate(sizes, slopes=True)

    @quiet
    def _evaluate(self, sizes: Sequence[Any], *, slopes: bool) -> Array:
        def evaluate(rows: Array) -> Array:
            values = np.empty((len(rows), len(sizes) if slopes else 1))
            states = (rows > 0) * 1 + np.isinf(rows)
            codes = states @ 3 ** np.arange(len(sizes))
            for code, first in zip(*np.unique(codes, return_index=True), strict=True):
                if code not in self._reductions:
                    self._reductions[code] = self._reduce(states[first])
                same = codes == code
                values[same] = _solve(self._reductions[code], rows[same], slopes=slopes)
            return values

        return in_blocks(evaluate, sizes, sum(root.size for root in self._roots))

    def _reduce(self, states: Array) -> _Reduced:
        """For kinds that are absent (state 0), finite (1) or unlimited (2)."""

        def split(state: int, basis: Array) -> tuple[Array, Array]:
            """The directions of `basis` that the kinds in `state` teach, and the others."""
            held = [root @ basis for root, s in zip(self._roots, states, strict=True) if s == state]
            _, values, axes = np.linalg.svd(np.vstack([basis[:0], *held]))
            taught, others = np.split(basis @ axes.T, [(values > NULL).sum()], 1)
            return taught, others

        taught, others = split(1, split(2, np.eye(len(self._loss)))[1])
        slack = 10 * NULL * np.linalg.norm(self._loss)
        loss, teaches = taught.T @ self._loss, []
        for root in self._roots:
            basis, values, _ = np.linalg.svd(root @ others, False)
            teaches.append(without(root @ taught, basis[:, values > NULL]))
        reduced = _Reduced(
            bool(np.linalg.norm(others.T @ self._loss) > slack),
            loss * (np.linalg.norm(loss) > slack),
            [root @ taught for root in self._roots],
            teaches,
        )
        # A slope that is only rounding at equal sizes is 0 at all of them.
        slopes = _solve(reduced, (states == 1)[None] * 1.0, slopes=True)[0]
        idle = np.broadcast_to(slopes >= NULL**2 * slopes.sum(), states.shape)
        return reduced._replace(teaches=[t * ~i for t, i in zip(teaches, idle, strict=True)])


def _reach(parts: Sequence[Array], loss: Array) -> Array:
    """The least subspace that holds the loss and that each information maps into itself.

    The risk depends on no other direction. For a family with p features and p² parameters, this
    leaves about p.
    """
    basis = new = np.asarray(np.linalg.qr(loss)[0])
    while new.size and basis.shape[1] < len(basis):
        images = np.hstack([part.T @ (part @ new) for part in parts])
        axes, values, _ = np.linalg.svd(without(images, basis), False)
        new = np.linalg.qr(without(axes[:, values > NULL**1.5], basis))[0]
        basis = np.hstack([basis, new])
    return basis


def _solve(reduced: _Reduced, sizes: Array, *, slopes: bool) -> Array:
    """The risk as a column, or its slopes, for rows of sizes in one state."""
    if reduced.blind or not reduced.loss.any():
        return np.full((1, 1), (np.nan if slopes else np.inf) if reduced.blind else 0.0)
    pairs = zip(sizes.T, reduced.roots, strict=True)
    scaled = [np.sqrt(size)[:, None, None] * root for size, root in pairs if 0 < size[0] < np.inf]
    triangle = np.asarray(np.linalg.qr(np.concatenate(scaled, 1), "r"))
    half = np.linalg.solve(triangle.mT, reduced.loss[None])
    if not slopes:
        return np.asarray(np.square(half).sum((1, 2))[:, None] / 2)
    pull = np.linalg.solve(triangle, half)
    return np.stack([np.square(root @ pull).sum((1, 2)) / -2 for root in reduced.teaches], 1)


@quiet
def rate(curve: Curve, sizes: Sequence[Any], kind: int) -> Array:
    """How many examples of a `kind`, by its place in `sizes`, do the work of one more label."""

    def ratio(rows: Array) -> Array:
        unlimited = np.isinf(rows)
        most = np.where(unlimited, 1.0, rows).max(1, keepdims=True)
        # Where unlimited data leaves no risk, both slopes vanish, and their ratio has a limit.
        if unlimited.any():
            rows = np.where(unlimited & (curve.risk(*rows.T) == 0)[:, None], 1e16 * most, rows)
        rows = rows / np.maximum(most / 1e100, 1)  # a slope goes as 1 / N², which would underflow
        gains = -curve.slopes(*rows.T)
        if not gains.any() and not curve.risk(*np.ones(len(sizes))):
            raise ValueError(
                "the first-order risk is zero at every size, so there is no exchange rate: "
                "a small error in theta changes no decision under this loss"
            )
        return np.asarray(
            np.where(gains[:, kind] > 0, np.maximum(gains[:, 0], 0) / gains[:, kind], np.inf)
        )

    return in_blocks(ratio, sizes, len(sizes))
