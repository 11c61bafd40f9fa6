"""Any learner, used only through ``fit``, ``predict``, ``predict_proba`` and ``logpdf``."""

import random
import threading
import warnings
from copy import copy, deepcopy
from typing import Any

import numpy as np
from scipy.special import log_softmax

from ..losses.standard import SquaredLoss
from ..models.rows import Data
from ..numerics.arrays import Array
from ..numerics.checks import arguments
from ..numerics.extras import require
from ..theory.belief import is_own
from ..theory.population import Population
from ..theory.testers import RuleTester
from .fits import Fitter, Risks
from .landscape import Landscape
from .pool import PointPool

_WARNINGS = threading.RLock()  # catching warnings is not safe across threads
_LOG_ROUNDING = np.log(2.0**-53)  # a probability under this is lost from 1 − p


class _UnfitError(TypeError):
    """The learner is of the wrong sort, whatever the training set."""


def check_learner(learner: Any, population: Population) -> None:
    """Refuse an object that lacks a method which the loss or the kinds call for."""
    if isinstance(learner, type) or not hasattr(learner, "fit"):
        raise TypeError(
            "learner must be an object with fit(x, y, x_unlabeled), or a scikit-learn "
            f"semi-supervised estimator, not {learner!r:.80}"
        )
    name, loss = type(learner).__name__, population.loss
    needed = ["predict_proba", "logpdf"][population.model.classes is None :]
    if isinstance(loss, SquaredLoss) or not loss.smooth:
        needed = ["predict"]
    if not any(hasattr(learner, method) for method in needed):
        raise TypeError(f"loss={loss!r} needs a learner with {needed[0]}, which this {name} lacks")
    if population.kinds and "extra" not in arguments(learner.fit):
        raise TypeError(f"{name}.fit must take extra=, as ours do, to learn from other kinds")


class Outside(Fitter):
    """Fits a fresh copy of `learner` to each training set, on raw rows."""

    chunk = 8

    def __init__(self, learner: Any, landscape: Landscape, pool: PointPool, rows: int) -> None:
        self.learner, self.landscape, self.pool = learner, landscape, pool
        self.population, self.model = landscape.population, landscape.population.model
        self.error, self.seconds = pool.error, 5e-3 + 2e-6 * rows
        self.plug_in = not (is_own(learner) and hasattr(learner, "prior"))
        takes_pool = "x_unlabeled" in arguments(learner.fit)
        self._sklearn = hasattr(learner, "get_params") and not takes_pool

    def risks(
        self, data: Data, shift: Array | float, rng: np.random.Generator, *, check: bool
    ) -> Risks:
        values, faults, doubts = np.full(len(data[0].counts), np.nan), {}, {}
        streams = rng.spawn(len(values))
        testers = self.pool.draw(len(values), 512 if self.population.loss.smooth else 2048, rng)
        for k, stream in enumerate(streams):
            with _WARNINGS, warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                try:
                    fitted = self._fit(tuple(rows.one(k) for rows in data), stream)
                    values[k] = self._risk(fitted, testers.one(k))
                    if np.isnan(values[k]):
                        raise ValueError("the predictions hold NaN")
                except Exception as error:  # the user's code can fail in any way
                    if isinstance(error, _UnfitError) or not self.plug_in:
                        raise
                    faults[k] = f"{type(error).__name__}: {error}"
            if caught:
                doubts[k] = str(caught[0].message)
        return Risks(values, 0.0, faults, doubts)

    def _fresh(self, rng: np.random.Generator) -> Any:
        """A copy that shares no random stream with another. A whole-number seed is left alone."""
        copied: dict[int, Any] = {}
        learner = copy(self.learner) if is_own(self.learner) else deepcopy(self.learner, copied)
        for part in copied.values():
            if isinstance(part, np.random.Generator):
                part.bit_generator.state = type(part.bit_generator)(rng.integers(2**62)).state
            elif isinstance(part, np.random.RandomState | random.Random):
                part.seed(int(rng.integers(2**31)))
        if not self._sklearn:
            if is_own(learner) or getattr(learner, "rng", 0) is None:
                learner.rng = rng
            return learner
        learner = require("sklearn.base", "sklearn").clone(learner)
        unseeded = (
            k for k, v in learner.get_params().items() if k.endswith("random_state") and v is None
        )
        return learner.set_params(**{name: int(rng.integers(2**31)) for name in unseeded})

    def _fit(self, data: Data, rng: np.random.Generator) -> Any:
        (labeled, unlabeled, *others), learner = data, self._fresh(rng)
        if not self._sklearn:
            views = (truth.model for truth in self.population.truths[2:])
            seen = (
                (v.shown(rows.x), v.decode(rows.y)) for v, rows in zip(views, others, strict=True)
            )
            extra = {"extra": dict(zip(self.population.kinds, seen, strict=True))} if others else {}
            if others and hasattr(learner, "believes"):
                learner.believes = self.learner.believes  # a copy of a kind is another kind
            shown = self.model.shown
            learner.fit(shown(labeled.x), self.model.decode(labeled.y), shown(unlabeled.x), **extra)
            return learner
        # Classes go in as indices, so that a real class −1 is not taken for a missing label.
        hidden, name = np.full(len(unlabeled.x), -1), type(learner).__name__
        learner.fit(np.vstack([labeled.x, unlabeled.x]), np.r_[labeled.y, hidden])
        if self.model.classes is not None and not hasattr(learner, "classes_"):
            raise _UnfitError(f"{name} is no classifier: it has no classes_ after fit")
        if len(hidden) and (self.model.classes is None or -1 in learner.classes_):
            raise _UnfitError(
                f"{name} took the unlabeled rows' -1 for a label; use m=0, or a semi-supervised "
                "classifier such as SelfTrainingClassifier"
            )
        return learner

    def _risk(self, learner: Any, tester: RuleTester) -> float:
        model, loss = self.model, self.population.loss
        x = tester.x if self._sklearn else model.shown(tester.x)
        classes = np.arange(len(model.labels)) if self._sklearn else model.labels
        if isinstance(loss, SquaredLoss):
            return tester.regret(np.reshape(learner.predict(x), (1, 1, 1, -1))).item()  # type: ignore[no-any-return]
        if not loss.smooth:
            match = classes[:, None] == np.ravel(learner.predict(x))
            if not match.any(0).all():
                raise ValueError(f"predict must return one of the classes {classes.tolist()}")
            return float(tester.regret(match.argmax(0)[None, None, None]).item())
        if model.classes is not None and hasattr(learner, "predict_proba"):
            log_q = _log_proba(learner, x, classes)
        else:
            rows = np.concatenate([x] * len(tester.y)), model.decode(tester.y.ravel())
            log_q = np.reshape(learner.logpdf(*rows), tester.y.shape).astype(float)
        # Far out, a learner's probabilities round to 0 or to 0/0. Cells with next to no mass must
        # not decide the risk for that.
        rule = tester.rule
        faint = rule.mass * np.exp(rule.log_p) < 1e-6 * self.landscape.scale
        log_q = np.where(faint & ~(log_q > -np.inf), np.minimum(rule.log_p, _LOG_ROUNDING), log_q)
        return float(tester.risk(log_q[:, None, None]).item())


def _log_proba(learner: Any, x: Array, classes: Array) -> Array:
    """log Q as (classes, rows), with any probability that rounding has lost put back."""
    known = np.asarray(getattr(learner, "classes_", classes))
    proba = np.asarray(learner.predict_proba(x), dtype=float)
    total = proba.sum(-1, keepdims=True)
    if proba.shape != (len(x), len(known)) or (np.abs(total - 1) > 1e-5).any():
        raise ValueError("predict_proba must give a row that sums to 1 for each row of x")
    log_q = np.log(proba / total)
    for method in ("decision_function", "predict_log_proba"):
        if (proba == 0).any() and hasattr(learner, method):
            logits = np.reshape(getattr(learner, method)(x), (len(x), -1))
            exact = log_softmax(
                np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits, 1
            )
            if exact.shape == proba.shape and np.allclose(np.exp(exact), proba, atol=1e-6):
                log_q = np.where(log_q > -np.inf, log_q, exact)
    table = np.full((len(classes), len(x)), -np.inf)
    ours, theirs = np.nonzero(classes[:, None] == known)
    table[ours] = log_q.T[theirs]
    return table
