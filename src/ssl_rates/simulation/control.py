"""`Control`: each training set's risk to first order, whose mean is known.

With S the set's total score, its fit is about θ* + M⁻¹ S, and its risk a quadratic in that. The
mean is taken under the sampler's own measure, so that a test of the theory is not circular.
"""

from functools import cached_property

import numpy as np
from scipy.special import entr

from ..fisher.information import gram
from ..models.family import Nodes
from ..models.rows import Data
from ..numerics.arrays import Array
from ..theory.expansion import slopes, tail_share
from .landscape import Landscape, log_moment
from .sources import Source

_MAX_DIRECTIONS = 48  # a χ² on so many varies by a fifth, about what the control would leave
_RARE = 1 / 300  # a short run is unlikely to meet a training set of this chance
_STEP = 1e-4  # deviations. A one-sided difference is off by half of that.


class Control:
    """Shifts z are in the frame of the landscape's main peak, where M = 1."""

    def __init__(self, landscape: Landscape, sources: list[Source]) -> None:
        self.landscape, self.root = landscape, landscape.main.root[0]
        self.slope, self.hessian = self._risk_terms()
        # With no search to start, only the risk's directions count.
        if landscape.belief.fits_itself:
            matter = self.hessian @ self.hessian + np.outer(self.slope, self.slope)
            values, vectors = np.linalg.eigh(matter)
            if 0 < (held := values > 1e-12 * values[-1]).sum() < len(held) / 2:
                self.root = self.root @ vectors[:, held]
                self.slope, self.hessian = self._risk_terms()
        self.mean, self.covariance, self._unseen = 0 * self.slope, 0 * self.hessian, 0.0
        self._tables: dict[int, Array | None] = {}
        for source in sources:
            if landscape.counts[source.kind]:
                self._add(source)

    def _add(self, source: Source) -> None:
        """Add one kind's part in the mean and the covariance of z."""
        landscape, belief, kind = self.landscape, self.landscape.belief, source.kind
        weight, table = belief.weights[kind], None
        if belief.true and not source.counted:
            white = landscape.to_white @ self.root
            spread = white.T @ landscape.population.informations[kind] @ white
        else:
            cells, table = source.scored
            (mass,) = cells.counts
            if belief.true:
                table = table @ (landscape.to_white @ self.root)
            else:
                table = slopes(belief, kind, landscape.center, _STEP * self.root, cells) / _STEP
                share = tail_share(table - mass @ table, mass, _RARE / source.size)
                self._unseen = max(self._unseen, share * landscape.fluctuation)
            spread = gram(table - mass @ table, mass)
            self.mean += source.size * weight * (mass @ table)
        self.covariance += source.size * weight**2 * spread
        self._tables[kind] = table if source.counted else None

    def _risk_terms(self) -> tuple[Array, Array]:
        """The gradient and the Hessian in z of the risk, or of the redundancy."""
        landscape, root = self.landscape, self.root
        if not landscape.belief.true:
            return landscape.expansion.slope @ root, root.T @ landscape.expansion.hessian @ root
        if not landscape.test:
            return 0 * root[0], np.eye(len(root))
        white = (landscape.to_white @ root)[: landscape.population.model.space.size]
        return 0 * root[0], white.T @ landscape.population.hessian[0] @ white

    @property
    def rank(self) -> float:
        """How many directions share the risk, in effect."""
        product = self.hessian @ self.covariance
        return float(np.fmax(np.trace(product) ** 2 / np.vdot(product, product.T), 1))

    @property
    def pays(self) -> bool:
        """On raw rows each direction costs a pass, and with many a risk varies little anyway."""
        raw = any(table is None for table in self._tables.values())
        return not (raw and self.landscape.belief.fits_itself and len(self.slope) > _MAX_DIRECTIONS)

    def shifts(self, data: Data) -> Array:
        """Each set's z, whose mean is zero."""
        belief, count = self.landscape.belief, len(data[0].counts)
        shift = np.tile(-self.mean, (count, 1))
        raw = [data[0].part(slice(0))] * len(belief.weights)
        for kind, table in self._tables.items():
            if table is None:
                raw[kind] = data[kind].scaled(belief.weights[kind])
            else:
                shift += belief.weights[kind] * (data[kind].counts @ table)
        if not (f := belief.objective(tuple(raw), prior=False)).rows:
            return shift
        f = f.quickened()
        values = (f.tangent or f)(np.tile(self._stencil, (count, 1, 1)), np.arange(count))
        shift += np.nan_to_num(values[:, 1:] - values[:, :1], posinf=0, neginf=0) / _STEP
        return shift

    @cached_property
    def _stencil(self) -> Array:
        """The center and a step along each axis, in the likelihood's own coordinates."""
        space, center = self.landscape.space, self.landscape.center
        thetas = space.constrain(center + _STEP * np.vstack([0 * center, self.root.T]))
        own = self.landscape.belief.extended.space
        return np.array([own.unconstrain(thetas.one(g)) for g in range(thetas.count)])

    def terms(self, shift: Array) -> Array:
        """The quadratic less its mean and, if it is there, the linear term; as columns.

        Under heavy tails, much of that mean comes from sets that a short run does not meet, and
        whose risk is nothing like the quadratic. Then there are no terms.
        """
        if self._unseen > 0.005 * self.landscape.scale:
            return shift[:, :0]
        square = np.vecdot(shift @ self.hessian, shift) - np.vdot(self.hessian, self.covariance)
        return np.column_stack([square / 2, *[shift @ self.slope] * bool(self.slope.any())])

    @cached_property
    def sureness(self) -> Array:
        """The direction of z in which the rule grows surer of itself, as one column or none.

        It scales the risk of an error in any other, so of many linear terms it is the one to keep.
        """
        landscape, truth = self.landscape, self.landscape.population.truth
        if not (landscape.belief.true and landscape.test and truth.model.classes):
            return np.empty((len(self.slope), 0))
        x = truth.pilot[0][: int(min(1024, 0.02 / truth.row_cost))]
        rule = truth.on(Nodes(x, np.ones(len(x))))
        rise = np.tensordot(entr(np.exp(rule.log_p)), truth.split_scores(rule)[1], 2)
        change = (landscape.space.jacobian(landscape.center) @ self.root)[: len(rise)]
        return np.asarray(rise @ change)[:, None]

    def misfit(self, sources: list[Source]) -> float:
        """The relative error in the risk that comes from a kink between two nodes.

        Under a true model a likelihood ratio has the mean 1. Where it has not, one deviation away,
        the nodes give the likelihood the wrong curvature.
        """
        landscape, weight = self.landscape, np.diag(self.hessian)
        truth = landscape.population.truth
        if truth.model.trusted or not landscape.belief.true or truth.score_error < 1e-6:
            return 0.0
        steps = np.array([0.7, -0.7, 1, -1, 1.4, -1.4])[:, None, None] * self.root.T
        thetas = landscape.space.constrain(landscape.center + np.vstack(steps))
        total = np.zeros(thetas.count)
        for source in (s for s in sources if s.counted and landscape.counts[s.kind]):
            ratio = landscape.log_ratio(source.kind, thetas, source.cells.x, source.cells.y)
            ratio /= landscape.belief.weights[source.kind]
            total += landscape.counts[source.kind] * log_moment(source.cells.counts[0], ratio)
        total = np.abs(total) if truth.rule(0).exact else total  # random errors do cancel
        return float(abs(total.reshape(6, -1).mean(0) @ weight) / (weight.sum() or 1.0))

    def distance(self, other: Control) -> float:
        """How far the risk moves between the measures of two controls, relative to itself."""
        move, spread = other.mean - self.mean, other.covariance - self.covariance
        change = abs(self.slope @ move) + abs(move @ self.hessian @ move) / 2
        change += abs(np.vdot(self.hessian, spread)) / 2
        own = np.vdot(self.hessian, self.covariance) / 2 if self.landscape.belief.true else 0.0
        return float(change / (own or self.landscape.scale))
