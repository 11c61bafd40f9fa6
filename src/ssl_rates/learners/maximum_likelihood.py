"""`MaximumLikelihood`: the plug-in rule, with a guard against unlabeled rows that mislead."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from ..data.faults import check_model, examine
from ..data.inputs import Schema, require_labels
from ..fisher.information import information_of
from ..kinds.extended import ExtendedModel
from ..kinds.kind import Kind
from ..models.family import Family
from ..models.model import Model
from ..models.rows import Data, Fits, Rows
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, Seed
from ..numerics.checks import generator, number, warn
from .base import Learner, Learnt
from .evidence import choose_weights
from .fitting import maximum
from .objective import Objective
from .predictive import Predictive
from .search import Hints

MAX_PARAMETERS = 10**6


class MaximumLikelihood(Learner):
    """Predict with p_θ(y | x) at the θ that maximizes a weighted likelihood.

    Parameters
    ----------
    model : Model
    unlabeled_weight : "auto" or float, optional
        How much an unlabeled row counts: 0 is labels alone, and 1 is plain maximum likelihood,
        which the theory describes. "auto" takes the weight of least expected risk, given the
        chance, by the tests of `assess`, that the model is wrong.
    believes : mapping, optional
        For a kind of example, the kind that the learner takes it for. Other kinds than the
        unlabeled always count fully.
    rng : int or Generator, optional
        For those tests, and for the search of a model that has no EM.

    Attributes
    ----------
    theta_ : dict
        The fitted parameters by name, with those of any other kinds of example.
    unlabeled_weight_ : float
        The weight that was used.

    Examples
    --------
    >>> model = sr.CastelliCover()
    >>> x, y = model.sample(0.3, 5000, rng=0)
    >>> learner = sr.MaximumLikelihood(model, rng=0).fit(x[:50], y[:50], x[50:])
    >>> learner.unlabeled_weight_, round(float(learner.theta_["theta"]), 1)
    (1.0, 0.3)
    """

    theta_: Theta
    unlabeled_weight_: float

    def __init__(
        self,
        model: Model,
        *,
        unlabeled_weight: float | Literal["auto"] = "auto",
        believes: Mapping[Kind, Kind] | None = None,
        rng: Seed = None,
    ) -> None:
        model = check_model(model, MAX_PARAMETERS, "a fit")
        if not isinstance(unlabeled_weight, str):
            unlabeled_weight = number("unlabeled_weight", unlabeled_weight, 0, closed=True)
        elif unlabeled_weight != "auto":
            raise ValueError(
                f"unlabeled_weight must be 'auto' or a number, not {unlabeled_weight!r:.80}"
            )
        self.model, self.unlabeled_weight, self.rng = model, unlabeled_weight, rng
        self.believes = believes or {}

    def __repr__(self) -> str:
        return f"MaximumLikelihood({self.model!r}, unlabeled_weight={self.unlabeled_weight!r})"

    def _check(self, data: Data, schema: Schema) -> None:
        check_sound(self.model)
        if not any(rows.counts.size for rows in data[2:]):
            require_labels(data, schema, spare=int(len(data[1].x) and self.unlabeled_weight != 0))
        super()._check(data, schema)

    def learn(self, extended: ExtendedModel, data: Data) -> Predictive:
        rule = self._adopt(*self._fits(Objective(extended, data), Hints(), generator(self.rng)))
        if self.unlabeled_weight == "auto" and data[0].counts.size and data[1].counts.size:
            alone = self.model.maximize(data[0], data[1].part(slice(0)))
            if alone and alone.faults:
                warn(
                    f"the labeled rows cannot be fitted alone ({alone.faults[0]}), so a slight "
                    "weight on the unlabeled rows stands in for labels alone"
                )
        return rule

    def learn_all(self, f: Objective, hints: Hints, rng: np.random.Generator) -> Learnt:
        _, (thetas, converged, faults) = self._fits(f, hints, rng)
        doubts = {
            k: self._unconverged for k in np.flatnonzero(~converged).tolist() if k not in faults
        }
        return Learnt(Predictive.plug_in(self.model, f.extended.base(thetas)), faults, doubts)

    def _fits(self, f: Objective, hints: Hints, rng: np.random.Generator) -> tuple[Array, Fits]:
        """The unlabeled weight for each set, and the fit at it."""
        (labeled, unlabeled, *extra), given = f.data, self.unlabeled_weight
        weights = np.full(f.count, 1.0 if isinstance(given, str) else given)
        if given == "auto" and labeled.counts.size and unlabeled.counts.size:
            plain = ExtendedModel(self.model) if extra else f.extended

            def fit(labeled: Rows, unlabeled: Rows, near: Thetas | None) -> Fits:
                pair = replace(f, extended=plain, data=(labeled, unlabeled))
                return maximum(pair, rng, near or hints.first(plain.space.size))

            weights, fits = choose_weights(self.model, labeled, unlabeled, fit, rng)
            if not extra:
                return weights, fits
        f = replace(f, data=(labeled, unlabeled.scaled(weights), *extra))
        return weights, maximum(f, rng, hints)

    @classmethod
    def fitted(cls, schema: Schema, weights: Array, fits: Fits) -> Self:
        """A learner that holds a fit made elsewhere."""
        learner = cls(schema.model)
        learner._fitted = schema, learner._adopt(weights, fits)
        return learner

    @property
    def _unconverged(self) -> str:
        return (
            f"the fit of {self.model!r} did not converge, so theta_ may not be a maximum; "
            "label more rows, or use a simpler model or BayesMixture"
        )

    def _adopt(self, weights: Array, fits: Fits) -> Predictive:
        if fits.faults:
            raise ValueError(fits.faults[0])
        if not fits.converged[0]:
            warn(self._unconverged)
        self.theta_, self.unlabeled_weight_ = fits.thetas.one(0), float(weights[0])
        own = Thetas({name: fits.thetas[name] for name in self.model.space.parameters})
        return Predictive.plug_in(self.model, own)


def check_sound(model: Family) -> None:
    """Refuse a user's model whose density is faulty, or that has a parameter with no effect."""
    if not model.trusted:
        information_of(examine(model, model.probes().one(0)))
