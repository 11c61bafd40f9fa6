"""The Bayes mixture predictor of Eq. (4)."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Self

import numpy as np

from ..data.faults import check_model, examine
from ..kinds.extended import ExtendedModel
from ..kinds.kind import Kind
from ..losses.base import Loss
from ..losses.standard import as_loss
from ..models.family import Family
from ..models.model import Model
from ..models.rows import Data, Rows
from ..numerics.arrays import Array, Seed, quiet
from ..numerics.checks import generator, warn
from ..numerics.integration import Integral
from ..numerics.particles import sample
from .base import Learner, Learnt
from .objective import Objective
from .posterior import integrate, predictive
from .predictive import Predictive
from .priors import Prior
from .search import Hints, find_modes, follow, weighty

MAX_POSTERIOR_PARAMETERS = 70
_TOLERANCE = 0.05  # in posterior standard deviations


class BayesMixture(Learner):
    """Predict with Q(y | data, x) = ∫ p_θ(x, y) q(θ | data) dθ / ∫ p_θ(x) q(θ | data) dθ.

    The test point x updates the posterior too, as the paper's Eq. (4) has it. Up to three or
    four parameters the integrals are by quadrature; past that, by sampling about every mode.

    Parameters
    ----------
    model : Model
    prior : {"uniform", "jeffreys"}, SciPy distribution, or a mapping of them by name, optional
        The default is uniform on a bounded space. On an unbounded parameter of your own model it
        is flat, and data that leaves such a parameter open is refused. A mapping may also name the
        parameters of other kinds of example.
    loss : {"log", "squared", "zero_one"} or CustomLoss
    believes : mapping, optional
        For a kind of example, the kind that the learner takes it for.
    rng : seed or Generator, optional
        For the search and for sampling. The default is a fixed seed, so that a fit repeats.

    Attributes
    ----------
    error_ : float
        The estimated error of the posterior mean, in posterior standard deviations, or of
        `log_evidence_`, or six times that of a probability: whichever is largest.
    converged_ : bool
        Whether that error is below 0.05. If not, `fit` warns.

    Examples
    --------
    >>> learner = sr.BayesMixture(sr.CastelliCover())
    >>> learner = learner.fit([0.9, 0.35, 0.6], [1, 2, 1], x_unlabeled=[0.15, 0.8, 0.55, 0.95])
    >>> learner.predict_proba([0.5]).round(4)
    array([[0.6445, 0.3555]])
    """

    @quiet
    def __init__(
        self,
        model: Model,
        prior: Any = None,
        loss: str | Loss = "log",
        *,
        believes: Mapping[Kind, Kind] | None = None,
        rng: Seed = None,
    ) -> None:
        model = check_model(model, MAX_POSTERIOR_PARAMETERS, "the Bayes mixture")
        self.model, self.prior, self.loss, self.rng = model, prior, as_loss(loss, model), rng
        self.believes = believes or {}
        if isinstance(prior, Mapping):  # other names may yet be a kind's, but not a misspelt one
            own = list(model.space.parameters)
            ours = (
                k for k in prior if "_" not in str(k) and get_close_matches(str(k), own, 1, 0.8)
            )
            prior = {name: prior[name] for name in (*ours, *own) if name in prior}
        Prior(ExtendedModel(model), prior)
        examine(model, model.probes().one(0))

    @classmethod
    def of(cls, model: Family, prior: Any) -> Self:
        """The learner for a model that has been checked already."""
        learner = cls.__new__(cls)
        learner.model, learner.prior, learner.rng = model, prior, None
        return learner

    def __repr__(self) -> str:
        return f"BayesMixture({self.model!r}, loss={self.loss!r})"

    @property
    def log_evidence_(self) -> float:
        """log Q(training data), with every constant; an improper prior is left unnormalized."""
        _, prior = self._state, self._f.prior
        assert prior is not None
        return self._integral.points.log_total - (quiet(lambda: prior.log_normalizer)() or 0.0)

    def learn(self, extended: ExtendedModel, data: Data) -> Predictive:
        self._f = Objective(extended, data, Prior(extended, self.prior))
        self._integral = self._integrate(self._f)
        self.error_ = self._integral.error
        self.converged_ = self.error_ < _TOLERANCE
        if not self.converged_:
            warn(
                f"the posterior is resolved only to {self.error_:.2g} standard deviations, since "
                "it is far from normal; more labeled rows or a narrower prior would mend that"
            )
        return predictive(self._f, self._integral.points)

    def learn_all(self, f: Objective, hints: Hints, rng: np.random.Generator) -> Learnt:
        """Few draws will do, in two parts: the simulation corrects for their noise."""
        if hints.peaks is None:
            each = [
                replace(p := find_modes(f.one(k), rng), sets=p.sets + k) for k in range(f.count)
            ]
            peaks = sum(each[1:], each[0])
        else:
            peaks = weighty(f, follow(f, hints, 1.0), 16)
        if len(np.unique(peaks.sets)) < f.count:
            raise ValueError(f"some training sets have no likelihood under {self.model!r}")
        pairs = hints.effort * 2 * (3 + f.space.size // 4)
        u, log_weight = sample(f, peaks, pairs, 2, rng, anneal=hints.anneal)
        order = np.argsort(owner := (2 * peaks.sets[:, None] + [0, 1]).ravel(), kind="stable")
        u, log_weight = (a.reshape(len(owner), 2 * pairs, -1)[order] for a in (u, log_weight))
        thetas = f.extended.base(f.space.constrain(u.reshape(-1, f.space.size)))
        return Learnt(Predictive(self.model, thetas, log_weight[..., 0], owner[order], 2))

    def _integrate(self, f: Objective) -> Integral:
        return integrate(f, generator(0 if self.rng is None else self.rng))

    def _answer(self, x: Array, ask: Callable[[Predictive, Array], Array]) -> Array:
        """Answer from the fitted nodes, but refit for a test point that they do not resolve."""
        answers = super()._answer(x, ask)
        if self._integral.random:
            return answers
        rough = predictive(self._f, self._integral.rough[0])
        gap = super()._answer(
            x, lambda q, i: (q.log_evidence(x[i]) - rough.log_evidence(x[i]))[0, 0]
        )
        for row in np.flatnonzero(~(np.abs(gap) < 1e-3 + 3 * self.error_)):
            (labeled, pool, *extra), point = self._f.data, x[row : row + 1]
            pool = Rows.of(np.vstack([pool.x, point]), None, np.r_[pool.counts[0], 1.0])
            f = replace(self._f, data=(labeled, pool, *extra))
            q = predictive(f, self._integrate(f).points)
            # These weights hold the point's density already, and the predictive adds it again.
            q = replace(q, log_weight=q.log_weight - self.model.log_marginal(q.thetas, point).T)
            answers[row] = ask(q, np.array([row]))[0]
        return answers
