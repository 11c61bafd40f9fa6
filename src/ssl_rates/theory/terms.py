"""`RiskTerms`: the first-order risk, taken apart."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize_scalar

from ..display.tables import Table, columns
from ..models.space import Theta
from ..numerics.arrays import Array, plain, quiet
from .first_order import Curve
from .population import Population
from .wrong_model import WrongModel


@dataclass(frozen=True, repr=False, eq=False)
class RiskTerms(Table):
    """The result of `risk_terms`. Every field has the broadcast shape of the sizes.

    Attributes
    ----------
    risk
        `asymptotic_risk`: the sum of the next three.
    floor
        The excess risk of the rule that the learner tends to, as all sizes grow in proportion.
    bias
        What the estimate's own bias adds. It falls as 1/n, and may be negative.
    variance
        What its spread adds. For a true model this is all.
    """

    n: Any
    m: Any
    risk: Any
    floor: Any
    bias: Any
    variance: Any
    _sizes: list[Array]
    _curve: Curve
    _population: Population

    @classmethod
    def of(cls, population: Population, curve: Curve, sizes: list[Array]) -> RiskTerms:
        if isinstance(curve, WrongModel):
            terms = np.moveaxis(curve.terms(*sizes), -1, 0)
        else:
            terms = np.array([*[np.zeros(sizes[0].shape)] * 2, curve.risk(*sizes)])
        fields = (plain(np.asarray(value)) for value in (*sizes[:2], terms.sum(0), *terms))
        n, m, risk, floor, bias, variance = fields
        return cls(n, m, risk, floor, bias, variance, sizes, curve, population)

    @property
    def _rows(self) -> Array:
        return np.reshape(self._sizes, (len(self._sizes), -1)).T

    @cached_property
    @quiet
    def theta(self) -> Theta:
        """The parameters that the learner tends to, by name, with the sizes' axes in front."""
        if isinstance(curve := self._curve, WrongModel):
            centers = np.array([curve.expansion(row).center for row in self._rows])
            thetas = curve.belief.prior.space.constrain(centers)
        else:
            thetas = self._population.truths[0].thetas.take(np.zeros(len(self._rows), int))
        return {k: v.reshape(np.shape(self.n) + v.shape[1:])[()] for k, v in thetas.items()}

    @cached_property
    def change(self) -> dict[Any, Any]:
        """What one more example adds to the risk: by "labeled", "unlabeled" or another kind."""
        slopes = np.moveaxis(self._curve.slopes(*self._sizes), -1, 0)
        names = "labeled", "unlabeled", *self._population.kinds
        return {name: plain(np.asarray(slope)) for name, slope in zip(names, slopes, strict=True)}

    @cached_property
    @quiet
    def best_weight(self) -> Any:
        """The unlabeled weight of least risk from 0 to 1, for maximum likelihood on this model."""
        curve = self._curve
        if not isinstance(curve, WrongModel) or curve.belief.true:
            return plain(np.ones(np.shape(self.n)))
        return plain(
            np.reshape([_best_weight(curve.plug_in, row) for row in self._rows], np.shape(self.n))
        )

    def to_dict(self) -> dict[str, list[Any]]:
        sizes = dict(zip(["n", "m", *map(repr, self._population.kinds)], self._sizes, strict=True))
        terms = {name: getattr(self, name) for name in ("risk", "floor", "bias", "variance")}
        return columns(**sizes, **terms)

    def _title(self) -> str:
        return "First-order excess risk"

    def _notes(self) -> list[str]:
        if np.ndim(self.n):
            return []
        notes = [
            f"One more {name} example {'adds' if value > 0 else 'removes'} {abs(value):.2g}."
            for name, value in self.change.items()
        ]
        return notes + [f"The best unlabeled weight is {self.best_weight:.2g}."] * (self.m > 0)


def _best_weight(curve: WrongModel, sizes: Array) -> float:
    """A scan, since θ* can jump, and then Brent's method about the best of it."""
    if not sizes[1]:
        return 1.0
    m = min(sizes[1], 1e9 * max(sizes[0], 1))

    def risk(weight: float) -> float:
        floor, *terms = curve.expansion(sizes, weight).terms
        return float(floor + sum(terms) / (np.delete(sizes, 1).sum() + m))

    least = min(0.01, 0.01 * max(sizes[0], 1) / m)
    weights = np.r_[0, np.geomspace(least, 1, 3 + int(-np.log(least)))]
    best = int(np.argmin(risks := [risk(weight) for weight in weights]))
    low, high = weights[np.clip([best - 1, best + 1], 0, len(weights) - 1)]
    found = minimize_scalar(risk, bounds=(low, high), options={"xatol": high / 500})
    return float(found.x if found.fun < risks[best] else weights[best])
