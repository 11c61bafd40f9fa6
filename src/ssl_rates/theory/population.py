"""`Population`: a truth as it is seen through each kind of example, and as it tests a rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy from scipy.linalg import block_diag

from ..data.truth import Rule, Truth
from ..fisher.boundary import Lines, Sweep
from ..fisher.information import FisherInformation, gram, information_of
from ..fisher.kinds import roots
from ..kinds.extended import ExtendedModel
from ..kinds.kind import Kind
from ..losses.base import Loss
from ..models.rows import Rows
from ..numerics.arrays import Array
from ..numerics.quadrature import balanced
from .first_order import Curve, FirstOrder, ManyKinds, whitened_hessian
from .testers import LineTester, RuleTester, Tester


class Population:
    """All that does not depend on the sizes or on the learner, computed once.

    Kind 0 is the labeled example, kind 1 the unlabeled one, and the `kinds` follow. Scores and
    matrices are in *white* coordinates: those of the spectrum, where I_XY = 1, and then the kinds'
    own free entries.
    """

    def __init__(self, truth: Truth, loss: Loss, kinds: Sequence[Kind] = ()) -> None:
        self.truth, self.model, self.loss, self.kinds = truth, truth.model, loss, tuple(kinds)
        self.extended = ExtendedModel(truth.model, kinds)
        self.truths = self.extended.truths(truth)
        self._kept: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def information(self) -> FisherInformation:
        return information_of(self.truth)

    @cached_property
    def frame(self) -> Array:
        """The change in the free entries along each white coordinate."""
        own = self.extended.space.size - self.model.space.size
        vectors = self.information.vectors
        return np.asarray(block_diag(vectors, np.eye(own))) if own else vectors

    @cached_property
    def _roots(self) -> tuple[list[Array], float]:
        return roots(self.truths, self.information)

    @cached_property
    def informations(self) -> list[Array]:
        """The Fisher information in one example of each kind."""
        if not self.kinds:
            return [np.eye(len(self.frame)), np.diag(self.information.spectrum)]
        return [root.T @ root for root in self._roots[0]]

    @cached_property
    def hessian(self) -> tuple[Array, float]:
        """The loss's Hessian in the model's parameters, and its relative error."""
        return whitened_hessian(self.truth, self.loss, self.information)

    @cached_property
    def curve(self) -> Curve:
        """The first-order risk of the true model."""
        if not self.kinds:
            return FirstOrder.of_whitened(self.information, *self.hessian)
        return ManyKinds(self._roots[0], self.hessian[0], max(self._roots[1], self.hessian[1]))

    def draw(self, kind: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.truths[kind].model.generate(self.truths[kind].theta, size, rng)

    @cached_property
    def shares(self) -> Array:
        """Each class's probability."""
        if self.model.classes is None:
            return np.empty(0)
        return np.asarray(np.exp((rule := self.truth.rule(0)).log_p) @ rule.mass)

    def kept[T](self, key: tuple[Any, ...], compute: Callable[[], T]) -> T:
        """The result of `compute`, which is called only once for each `key`."""
        if key not in self._kept:
            self._kept[key] = compute()
        found: T = self._kept[key]
        return found

    def rule_cells(self, kind: int, level: int) -> Rows:
        """One example's law on the cells of a quadrature rule: a set whose counts sum to 1."""
        return _cells((self.truths[kind] if kind > 1 else self.truth).rule(level), kind)[0]

    def cells(self, kind: int, level: int) -> tuple[Rows, Array]:
        """The same with masses nudged until the truth's mean score is zero, and those scores.

        Otherwise the rule's small error would be a bias that 10¹² rows could detect. Another
        model's scores keep their mean, which is its bias.
        """
        return self.kept(("cells", kind, level), partial(self._nudged, kind, level))

    def _nudged(self, kind: int, level: int) -> tuple[Rows, Array]:
        truth = self.truths[kind] if kind > 1 else self.truth
        rule, frame = truth.rule(level), self.frame[: truth.model.space.size]
        of_x = np.empty((len(rule.x), frame.shape[1]))
        of_cells, done = np.empty((len(rule.y) * (kind != 1), *of_x.shape)), 0
        for _, x, y in truth.score_blocks(rule):
            part = slice(done, done := done + len(x))
            of_x[part] = x @ frame
            of_cells[:, part] = of_x[part] + y[: len(of_cells)] @ frame
        # The nodes take the nudge, so that p(y | x) stays right. The cells take what is left.
        rule = replace(rule, mass=_unbiased(rule.mass, of_x))

        def scored(kind: int) -> tuple[Rows, Array]:
            rows, held = _cells(rule, kind)
            scores = (of_x if kind == 1 else of_cells.reshape(-1, of_x.shape[1]))[held]
            return Rows.of(rows.x, rows.y, _unbiased(rows.counts[0], scores)), scores

        if not kind:  # the unlabeled example's scores come with it
            self.kept(("cells", 1, level), partial(scored, 1))
        return scored(kind)

    @property
    def by_lines(self) -> bool:
        """Whether the risk lies in a band about the decision boundary, which nodes would miss."""
        return not (self.loss.smooth or self.model.discrete.all())

    def lines(self, level: int) -> list[Lines]:
        """Lines that integrate any function of x, more finely at each level."""
        sweep = self.kept(("sweep",), partial(Sweep, self.truth))
        return self.kept(("lines", level), partial(self._lines, sweep, level))

    def _lines(self, sweep: Sweep, level: int) -> list[Lines]:
        if (features := self.model.n_features) == 1 or sweep.grids:
            return sweep.lines(level)
        # A line's risk goes as its squared length, whose spread falls with the features.
        count = 2**level * max(2**16 // max(features, 8), 512)
        return sweep.through(*self.truth.clouds.bulk(count, np.random.default_rng(level))[:2])

    def test_rule(self, level: int) -> Rule:
        """Nodes that integrate a regret, which may lie far out between the classes."""
        if self.truth.grids() or self.truth.rule(0).exact:
            return self.truth.rule(level)
        finer = int(np.clip(np.log2(64 / self.model.n_features), 0, 2))
        return self.kept(("rule", level), partial(self.truth.scattered, level + finer, 0))

    def testers(self, level: int) -> list[Tester]:
        """Testers whose risks sum to the risk, more finely at each level."""
        return self.kept(("testers", level), partial(self._testers, level))

    def testers_near(self, rule: Truth, level: int) -> list[Tester]:
        """The same, for rules near this one. Along lines that graze its boundary, a risk jumps."""
        if not self.by_lines or self.model.n_features == 1:
            return self.testers(level)
        return [LineTester(lines) for lines in self._lines(Sweep(self.truth, rule), level)]

    def _testers(self, level: int) -> list[Tester]:
        if self.by_lines:
            return [LineTester(lines) for lines in self.lines(level)]
        return [RuleTester(self.truth, self.loss, self.test_rule(level))]


def _cells(rule: Rule, kind: int) -> tuple[Rows, Array]:
    """The cells of `rule` that have mass, and a mask of them."""
    mass = rule.mass[None] if kind == 1 else rule.mass * np.exp(rule.log_p)
    label, node = np.nonzero(held := mass > 1e-30)
    y = label if kind == 1 else rule.y[held]
    return Rows.of(rule.x.take(node, 0), y, mass[held] / mass[held].sum()), held.ravel()


def _unbiased(mass: Array, scores: Array) -> Array:
    values, vectors = np.linalg.eigh(gram(scores, mass))
    return balanced(mass, scores @ vectors[:, values > 1e-12])  # the other scores are rounding
