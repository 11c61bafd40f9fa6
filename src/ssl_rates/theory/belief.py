"""`Belief`: how one of the package's learners reads a population, rightly or wrongly."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..learners.base import Learner
from ..learners.bayes_mixture import BayesMixture
from ..learners.maximum_likelihood import MaximumLikelihood, check_sound
from ..learners.objective import Objective
from ..learners.predictive import Predictive
from ..learners.priors import Prior
from ..losses.standard import LogLoss
from ..models.family import Family
from ..models.rows import Data, Rows
from ..models.space import Thetas
from ..models.written import is_ours
from ..numerics.arrays import Array
from .population import Population
from .testers import PlaneTester, Tester, untie


def is_own(learner: Any) -> bool:
    """Whether `learner` is one of the package's two, with none of its methods replaced."""
    theirs: list[Any] = (
        [vars(learner)] if isinstance(learner, BayesMixture | MaximumLikelihood) else []
    )
    theirs += [vars(kind) for kind in type(learner).__mro__[:-1] if theirs and not is_ours(kind)]
    public = [name for name in vars(Learner) if callable(vars(Learner)[name]) or name == "classes_"]
    return bool(theirs) and not any(name in members for members in theirs for name in public)


class Belief:
    """A learner's model of each kind of example, matched to the truth's.

    Attributes
    ----------
    true : bool
        Whether that model is the truth's own.
    weights : ndarray
        How much an example of each kind counts. "auto" is taken as 1.
    """

    def __init__(self, population: Population, learner: Learner) -> None:
        self.population, self.learner, self.model = population, learner, learner.model
        truth, kinds = population.model, population.kinds
        self.bayes = isinstance(learner, BayesMixture)
        self.true = _same(self.model, truth) and not any(kind in learner.believes for kind in kinds)
        if not self.true:
            _check_alike(self.model, truth, ordered=bool(kinds))
            check_sound(self.model)
        self.extended = learner.extend(kinds, truth.classes if self.model.anonymous else None)
        self.prior = Prior(self.extended, getattr(learner, "prior", None))
        self.weight = getattr(learner, "unlabeled_weight", 1.0)
        self.weights = np.array(
            [1.0, 1.0 if self.weight == "auto" else self.weight, *[1.0] * len(kinds)]
        )
        pairs = zip(population.truths, self.extended.views, strict=True)
        self._codes = [_codes(seen.model, view) for seen, view in pairs]

    @property
    def fits_itself(self) -> bool:
        """Whether the rule is the family's own fit, which needs no place to start."""
        own = type(self.model).maximize is not Family.maximize
        return own and not (self.bayes or self.extended.kinds)

    @cached_property
    def exact_tester(self) -> PlaneTester | None:
        """A tester with no error, if there is one for this learner's rules."""
        population = self.population
        if self.bayes or not population.by_lines or len(self.model.labels) != 2:
            return None
        classes = population.truth.discriminant
        return PlaneTester(classes) if classes and self.extended.form.linear else None

    @cached_property
    def truth(self) -> Thetas:
        """The whole true θ, if the model is true."""
        return self.population.truths[0].thetas

    def read(self, kind: int, rows: Rows) -> Rows:
        """The truth's rows of one kind, with the learner's codes for their labels."""
        return rows if (codes := self._codes[kind]) is None else replace(rows, y=codes[rows.y])

    def unread(self, kind: int, y: Array) -> Array:
        """The truth's codes for labels that `read` has given the learner's."""
        return y if (codes := self._codes[kind]) is None else (y[:, None] == codes).argmax(1)

    def ordered(self, table: Array) -> Array:
        """A table by the learner's classes, in the order of the truth's."""
        return table if self._codes[0] is None else table[self._codes[0]]

    def log_density(self, kind: int, thetas: Thetas, x: Array, y: Array) -> Array:
        """The learner's log-likelihood of each of the truth's rows, as (thetas, rows)."""
        codes = self._codes[kind]
        return self.extended.views[kind].log_joint(thetas, x, y if codes is None else codes[y])

    def objective(self, data: Data, *, prior: bool) -> Objective:
        rows = tuple(self.read(kind, rows) for kind, rows in enumerate(data))
        return Objective(self.extended, rows, self.prior if prior else None)

    def expected(self, counts: Array, level: int) -> Objective:
        """The objective on average over training sets, in which each kind has these `counts`."""
        none = Rows.of(np.empty((0, self.model.n_features)))

        def rows(kind: int) -> Rows:
            """Without the faintest cells, where a chance in a user's formula rounds to 0 or 1."""
            cells = self.population.cells(kind, level)[0]
            return cells.part(np.flatnonzero(cells.counts[0] > 1e-15)).scaled(counts[kind])

        data = (rows(kind) if count else none for kind, count in enumerate(counts))
        return self.objective(tuple(data), prior=True)

    def risk(self, rules: Predictive, tester: Tester, *, ties: bool = False) -> Array:
        """The excess risk of the learner's rules, as (versions, sets)."""
        if self.model.classes is not None:
            log_q = self.ordered(rules.log_proba(tester.x))
        else:
            log_q = rules.log_joint(tester.x, tester.y)
            # Other losses scale the masses on the nodes themselves.
            exact = isinstance(self.population.loss, LogLoss)
            log_q -= rules.log_marginal(tester.x) if exact else log_q.max(0)

        def between(sets: Array, x: Array) -> Array:
            place = np.arange(len(sets)) - np.searchsorted(sets, sets)
            own = np.tile(x[0], (log_q.shape[2], int(place.max()) + 1, 1))
            own[sets, place] = x
            return self.ordered(rules.log_proba(own)[:, 0, sets, place])

        return tester.risk(untie(log_q) if ties else log_q, between)


def _same(a: Family, b: Family) -> bool:
    return getattr(a, "source", a) is getattr(b, "source", b) or (
        a.trusted and type(a) is type(b) and repr(a) == repr(b)
    )


def _check_alike(model: Family, truth: Family, *, ordered: bool) -> None:
    """Refuse a learner's model that is not about the truth's features and labels."""
    if model.n_features != truth.n_features:
        raise ValueError(
            f"the learner's {model!r} has {model.n_features} feature(s), but the truth has "
            f"{truth.n_features}"
        )
    ours, theirs = model.labels.tolist(), truth.labels.tolist()
    renamed = not model.anonymous and (ours != theirs if ordered else set(ours) != set(theirs))
    if len(ours) != len(theirs) or renamed:
        raise ValueError(
            f"the learner's {model!r} has the classes {ours or 'of a real label'}, but the truth "
            f"has {theirs or 'a real label'}; they must be the same{', in order' * ordered}"
        )


def _codes(seen: Family, view: Family) -> Array | None:
    """The place among a view's labels of each label that is `seen`; None if nothing moves."""
    if seen.classes is None and view.classes is None:
        return None
    place = {label: k for k, label in enumerate(view.classes or ())}
    if seen.classes is None or not set(seen.classes) <= set(place):
        raise ValueError(
            f"a kind shows the labels {seen.classes or 'of a real number'}, but the kind that the "
            f"learner believes has {view.classes or 'a real number'}"
        )
    codes = np.array([place[label] for label in seen.classes])
    return None if np.array_equal(codes, np.arange(len(codes))) else codes
