"""`CustomLoss`: a user's own loss, for which Eq. (4) is minimized numerically."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..models.family import Family
from ..models.parameters import Interval
from ..numerics.arrays import Array, quiet
from ..numerics.checks import interval, number
from .base import Loss
from .choices import Choice, NumberChoice, VectorChoice, expect
from .probes import check_beta, check_classes, check_real


class CustomLoss(Loss):
    """A loss ℓ(w, y) of your own, for any ``loss=`` option.

    Parameters
    ----------
    function : callable
        ``function(w, y)`` is the loss of decision w when the label is y, one of the model's
        classes or a real number. It must be smooth in w, with one minimum. It is much faster if
        it broadcasts: over many numbers w, or over vectors stacked as ``w[k]`` or ``w[..., k]``.
    beta : float, optional
        A β for which exp(−β ℓ) is concave in w (the paper's Definition 1). It is checked. Only
        the bounds of Lemma 1 and Theorem 1 need it.
    bounds : (low, high), optional
        The decision is a number in this range; either end may be infinite. Without `bounds` it is
        a probability vector, in the order of the classes, or any number if labels are real.
        With more than two classes, a loss on vectors must be a proper scoring rule.
    name : str, optional
        What tables and plots call the loss.

    Examples
    --------
    A squared loss for which missing class 1 costs four times as much:

    >>> def costly(w, y):
    ...     return 4 * (1 - w) ** 2 if y == 1 else w**2
    >>> loss = sr.CustomLoss(costly, beta=1 / 8, bounds=(0, 1))
    >>> round(sr.asymptotic_risk(sr.CastelliCover(), 0.5, n=100, loss=loss), 3)
    0.002
    """

    _model: Family | None = None
    _last: tuple[CustomLoss, Array] | None = None

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        *,
        beta: float | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        name: str = "custom",
    ) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable as function(w, y), not {function!r:.80}")
        self.function, self.name = function, str(name)
        self.beta = None if beta is None else number("beta", beta, 0)
        self.bounds = None if bounds is None else interval("bounds", bounds)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": None}

    @quiet
    def for_model(self, model: Family) -> CustomLoss:
        if self._model is model:
            return self
        if self._last is not None:
            # The checks are worth keeping, unless the function reads a variable that has changed.
            bound, values = self._last
            same = all(vars(bound)[k] == vars(self)[k] for k in ("function", "beta", "bounds"))
            if same and bound._model is model and np.array_equal(bound._signature(), values):
                return bound
        bound = self._bound(model, model.labels.tolist() if model.classes is not None else None)
        if not model.anonymous:  # else the classes may yet take other names from the data
            self._last = bound, bound._signature()
        return bound

    def _bound(self, model: Family, classes: list[Any] | None) -> CustomLoss:
        bound = copy.copy(self)
        vars(bound).pop("_choice", None)
        bound._model, bound._classes = model, classes
        return bound

    _classes: list[Any] | None = None

    def _signature(self) -> Array:
        return self._choice.losses(self._choice.samples(), self._labels()[:, None])

    def _labels(self) -> Array:
        assert self._model is not None
        return Interval(*self._model.label_support).forward(np.linspace(-1.1, 1.3, 7))

    @cached_property
    def _choice(self) -> Choice:
        """The decisions open to this loss, once it has proved sound."""
        model, classes = self._model, self._classes
        if model is None:
            raise ValueError("this loss does not know its labels yet; call for_model(model) first")
        vector = classes is not None and self.bounds is None
        try:
            choice = (
                VectorChoice(self.function, classes)
                if classes is not None and vector
                else NumberChoice(
                    self.function, classes, self.bounds or (-np.inf, np.inf), self._labels()
                )
            )
            values = choice.losses(choice.samples(), self._labels()[:, None])
        except Exception as error:  # the user's code can fail in any way
            w = "a probability vector (give `bounds` for a number)" if vector else "a number"
            y = "a real number" if classes is None else f"one of {classes}"
            raise ValueError(
                f"function(w, y) must return one number when w is {w} and y is {y}, but that "
                f"ended in {type(error).__name__}: {error}"
            ) from error
        if not np.isfinite(values).all():
            at = choice.samples()[:, np.isfinite(values).all(0).argmin()].squeeze().round(3)
            raise ValueError(
                f"function(w, y) is not finite at w={at}; set `bounds` to the decisions for which "
                "it is, and check that it expects the model's labels"
            )
        if classes is None and isinstance(choice, NumberChoice):
            check_real(choice, model)
        else:
            check_classes(choice)
        if self.beta is not None:
            check_beta(choice, self.beta, model.label_support)
        return choice

    @quiet
    def decide(self, log_q: Array, y: Array) -> Array:
        q = np.exp(log_q - log_q.max(0) if self._classes is None else log_q)
        q /= q.sum(0)
        shape = np.broadcast_shapes(q.shape, y.shape)
        q = np.broadcast_to(q, shape).reshape(len(q), -1)
        labels = np.broadcast_to(y, shape).reshape(q.shape) if self._classes is None else q
        return self._choice.best(q, labels).reshape(-1, *shape[1:])

    @quiet
    def regret(self, log_p: Array, decision: Array, y: Array) -> Array:
        losses = self._choice.losses
        excess = losses(decision, y) - losses(self.decide(log_p, y), y)
        return np.asarray(np.maximum(expect(np.exp(log_p), excess), 0.0))

    @quiet
    def curvature(self, log_p: Array, y: Array, scores: Array) -> Array:
        return self._choice.curvature(np.exp(log_p), y, scores)

    def prediction(self, log_q: Array, y: Array, classes: Array | None) -> Array:
        """The decision: a number for each row, or a row of probabilities."""
        loss = self
        if classes is not None and self._model is not None and classes.tolist() != self._classes:
            loss = self._bound(self._model, classes.tolist())
        decision = loss.decide(log_q, y)
        return decision.T if isinstance(loss._choice, VectorChoice) else np.asarray(decision[0])
