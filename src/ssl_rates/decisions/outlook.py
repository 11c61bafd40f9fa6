"""`Outlook`: the risk that a plan expects at any sizes, and how far to doubt it."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..losses.standard import LogLoss
from ..numerics.arrays import Array
from ..numerics.quadrature import thin
from ..theory.belief import Belief
from ..theory.first_order import Curve, in_blocks
from ..theory.population import Population
from ..theory.wrong_model import WrongModel
from .naming import find_namings, working_rule

_CELLS = 256
_MAX_RATIOS = 3


class Outlook:
    """A learner's first-order `curve`, with the risk of a wrong naming."""

    def __init__(self, belief: Belief, curve: Curve) -> None:
        self.belief, self.curve, self._exact, population = belief, curve, curve, belief.population
        if isinstance(curve, WrongModel):
            # A search meets every ratio of the sizes, so the more ratios, the coarser their grid.
            if (ratios := 1 + len(population.kinds)) > _MAX_RATIOS:
                raise ValueError(
                    f"a plan for a learner whose model is wrong takes at most {_MAX_RATIOS - 1} "
                    f"extra kinds, not {ratios - 1}; plan for a few at a time"
                )
            # Its small errors must not pass for a gain from a kind that the learner ignores.
            units = np.eye(1 + ratios)
            none, many = (curve.risk(*(100 - 100 * units + size * units)) for size in (0, 1e5))
            self._heeded = ~np.isclose(none, many, rtol=1e-3, atol=0) | (units[0] == 1)
            self.curve = curve.coarse(2 ** (ratios - 1))
        self.truth, self._kinds = population.truth, np.arange(len(population.truths))
        # No small error in θ changes a decision on discrete features, so first order is zero.
        self._flat = not population.loss.smooth and population.model.discrete.all()
        if self._flat:
            self._gauge = Population(self.truth, LogLoss(), population.kinds).curve
        else:
            self._gauge = population.curve if isinstance(curve, WrongModel) else curve
        self._one_label = float(self._gauge.risk(*(self._kinds == 0)))
        self.namings = find_namings(population, belief)
        self._telling = np.all([n.kinds.any(1) for n in self.namings], 0) & (self._kinds != 1)

    def risk(self, *sizes: Any) -> Array:
        return in_blocks(self._risk, sizes, _CELLS)

    def _risk(self, sizes: Array) -> Array:
        risk, naming = self._local(sizes), self._naming(sizes)
        if (some := naming > 1e-16 * risk).any():
            # The risk of the kinds that name the classes holds the naming risk already.
            rest = 1 - naming[some] / self._local(sizes[some] * self._telling)
            risk[some] = naming[some] + risk[some] * np.fmax(rest, 0)
        return risk

    def _naming(self, sizes: Array) -> Array:
        return sum((naming.risk(sizes) for naming in self.namings), np.zeros(len(sizes)))

    def _labels(self, sizes: Array) -> Array:
        """The labels that the data is worth. Below one it levels off, so that risks stay finite."""
        used = sizes * (self.belief.weights > 0)
        labels = np.nan_to_num(self._one_label / self._gauge.risk(*used.T), nan=np.inf)
        return np.asarray(np.where(labels < 1, 1 / (2 - labels), labels))

    def _local(self, sizes: Array) -> Array:
        """The risk from small errors in θ."""
        if isinstance(self.curve, WrongModel):
            # A negative 1/n term holds only at large sizes, and is no reason to buy little.
            floor, *terms = self.curve.terms(*(sizes * self._heeded).T).T
            rest = np.abs(sum(terms))
            risk = floor + np.where(rest < np.inf, rest, 2 * self.curve.risk(*(self._kinds == 0)))
        else:
            risk = self._one_label / self._labels(sizes) * (not self._flat)
        if self._flat:
            regret, margin = self._margins
            risk = risk + ndtr(-np.outer(self._labels(sizes) ** 0.5, margin)) @ regret
        return np.asarray(risk)

    @cached_property
    def _margins(self) -> tuple[Array, Array]:
        """For each cell and wrong class: its regret, and its log odds over one label's noise."""
        truth, rule = self.truth, working_rule(self.truth)
        gap = rule.log_p.max(0) - rule.log_p
        regret = rule.mass * np.exp(rule.log_p.max(0)) * -np.expm1(-gap)
        label, node = np.nonzero((gap > 1e-9) & (gap < np.inf))
        gap, regret = gap[label, node], regret[label, node]
        # Close calls carry the risk of a large sample, so they are the last to be thinned out.
        index, share = thin(regret / gap**2, _CELLS)
        x, best = rule.x[node[index]], rule.log_p.argmax(0)[node[index]]
        slopes = (
            truth.scores(x, best) - truth.scores(x, label[index])
        ) @ self.belief.population.information.vectors
        return share * gap[index] ** 2, gap[index] / np.linalg.norm(slopes, axis=1)

    def doubt(self, sizes: Array) -> dict[str, float]:
        """Rough relative sizes of the terms that even this forecast leaves out, by cause."""
        population, labels = self.belief.population, float(self._labels(sizes[None])[0])
        space, total = population.extended.space, np.tensordot(sizes, population.informations, 1)
        scale = np.sqrt(np.diag(total) + 1e-300)
        # A bound is near, in standard errors, where the unconstrained coordinate is vague.
        jacobian = space.jacobian(space.unconstrain(population.truths[0].theta))
        slopes = np.linalg.solve(jacobian, population.frame)[~space.unbounded] / scale
        spread = np.linalg.pinv(total / scale / scale[:, None], hermitian=True)
        variance = np.vecdot(slopes @ spread, slopes).max(initial=0.0)
        # Two points stand for two clouds, and the errors of several rivals overlap.
        naming = float(self._naming(sizes[None])[0])
        blur = np.nan_to_num(1.5 * self._labels(sizes[None] * self._telling)[0] / labels)
        naming *= (blur + naming**0.5 * (len(self.namings) > 1)) / (self.risk(*sizes) or 1.0)
        rough, few = self._exact.error, (1 + space.size) / labels + 0.3 * self._flat
        if self.namings or len(sizes) > 2:  # many weak examples feel their likelihood's curvature
            few += 8 * (sizes.sum() - sizes[1] * (not self.namings)) / labels**2
        if isinstance(self._exact, WrongModel):
            exact = self._exact.expansion(sizes).terms / [1, sizes.sum(), sizes.sum()]
            rough += abs(self.curve.risk(*sizes) / exact.sum() - 1)
            few += (1 + self.belief.extended.space.size) / max(sizes @ self.belief.weights, 1)
        return {
            "the sizes are too small for first order": few,
            "a parameter is within a few standard errors of a bound": variance / 3,
            "there are too few rows to tell which cluster is which class": naming,
            "the integrals or the interpolation behind it are rough": rough,
        }
