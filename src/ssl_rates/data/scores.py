"""Scores from the log density alone, by differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..models.family import Family
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, blocks
from ..numerics.quadrature import MAX_GRID_DIMENSION

# A step should change a log density by about this much. Rounding and the truncation of the
# fourth-order formula are then both near 1e-12.
_CHANGE = 2.0**-8
_NARROWER = 2.0 ** np.array([0, -10, -20, -30])
_OFFSETS = np.array([1.0, -1.0, 2.0, -2.0])
_MAX_WORK = 50_000  # parameters times features: past it, the least useful sample takes minutes


class NumericalScores:
    """∇ log p_θ(x, y) in the free entries, with a step that suits each parameter's scale.

    A row costs parameters × features. Where that is large, one narrow difference gives six digits
    for a quarter of the work. And a score that proves `affine` in x is read from `tables`.
    """

    steps: Array
    tables: Array

    def __init__(
        self, model: Family, theta: Theta, x: Array, y: Array, shared: Callable[..., Any]
    ) -> None:
        """Learn from the draws (x, y), or recall through `shared` what was learned before."""
        self.model, self.theta, self.center = model, theta, x[:64].mean(0)
        size, features = model.space.size, x.shape[1]
        # Past a grid's features the nodes are random, and need no more digits than that.
        rough = features > MAX_GRID_DIMENSION and not model.discrete.all()
        self._wide = size * features > 400 or (rough and model.separable)
        self._factored = self._wide and model.separable
        self.error = 1e-5 if self._wide else 1e-10  # in a mean square of the scores, relative
        self._stencils: dict[int, Thetas] = {}
        self.affine = np.zeros(model.space.size, bool)

        def learn() -> tuple[Array, Array, Array]:
            return self._steps(x, y), *self._tables(x)

        self.steps, self.tables, self.affine = shared("scores", learn) if self._wide else learn()
        if self.affine.any():
            self._stencils.clear()
        rest = int((~self.affine).sum())
        work = (min(rest, 4) if self._factored else rest) * features
        if work > _MAX_WORK and not model.trusted:
            raise ValueError(
                f"the model has {rest} parameters whose scores are not linear "
                f"in its {features} features. Their product is past the limit of {_MAX_WORK:,} "
                "for numerical derivatives; use fewer of either, or a built-in family"
            )
        each = rest * (1e-8 if self._factored else 1e-7) + work * 2e-8
        self.cost = float(each * (1 if self._wide else 4))  # in rough seconds a row

    def _steps(self, x: Array, y: Array) -> Array:
        model, space = self.model, self.model.space
        rows = [np.flatnonzero(y == k)[: 8 if self._wide else 32] for k in range(len(model.labels))]
        x, y = (a[np.concatenate(rows or [np.arange(64)])] for a in (x, y))
        room = np.abs(np.diag(space.jacobian(space.unconstrain(self.theta))))  # distance to a bound
        limit = np.where(space.unbounded, np.inf, room * 2.0**-9)
        # Powers of two are added to θ without rounding.
        first = self.steps = _power_of_two(np.minimum(limit, 2.0**-10))
        for _ in range(12):
            values = model.log_joint(self._stencil(0), x, y)
            moved = values[1:].reshape(-1, space.size, len(x))[:2] - values[0]
            change = np.nan_to_num(np.abs(moved), nan=0.0, posinf=1.0).max((0, 2))
            factor = np.clip(_CHANGE * _NARROWER[int(self._wide)] / change, 2.0**-20, 2.0**20)
            better = _power_of_two(np.minimum(limit, self.steps * factor))
            if (np.abs(np.log2(better / self.steps)) <= (5 if self._wide else 1)).all():
                return self.steps
            self.steps, self._stencils = better, {}
        self.steps = np.where(change > 0, self.steps, first)  # one changes nothing in these rows
        return self.steps

    def _tables(self, x: Array) -> tuple[Array, Array]:
        """The scores' intercepts and slopes in each class, and which scores they reproduce."""
        count, features = len(self.model.labels), x.shape[1]
        x = x[: max(features + 64, 512)]
        if not count or features < 4 or len(x) < features + 64 or count * features > _MAX_WORK / 10:
            return np.zeros((count, 1 + features, 0)), self.affine
        scores = np.hstack([self(x, np.full(len(x), k)) for k in range(count)])
        unit = np.r_[1.0, np.where(x.std(0) > 0, x.std(0), 1.0)]
        tables, _, rank, _ = np.linalg.lstsq(terms := self.terms(x) / unit, scores, 1e-8)
        close = np.abs(terms @ tables - scores).max(0) <= 1e-4 * np.abs(scores).max(0)
        affine = close.reshape(count, -1).all(0) & (rank > features)
        affine &= np.isfinite(self.model.log_table(Thetas.of(self.theta), x)).all()
        tables = (tables / unit[:, None]).reshape(len(unit), count, -1).swapaxes(0, 1)
        return np.ascontiguousarray(tables[..., affine]), affine

    def terms(self, x: Array) -> Array:
        return np.column_stack([np.ones(len(x)), x - self.center])

    def stencil(self, scale: float) -> Thetas:
        """θ with each free entry moved in turn by ±1 and ±2 of its step, times `scale`."""
        moves = _OFFSETS[:, None, None] * np.diag(scale * self.steps)
        return self.model.space.shift(self.theta, moves.reshape(-1, len(self.steps)))

    def _stencil(self, turn: int) -> Thetas:
        """θ, and its moves for the scores that are not tabulated; kept with all the model keeps."""
        if turn not in self._stencils:
            offsets = _NARROWER[1:2] if self._wide else _OFFSETS * _NARROWER[turn]
            moves = offsets[:, None, None] * np.diag(self.steps)[~self.affine]
            self._stencils[turn] = self.model.space.shift(
                self.theta, np.vstack([0 * self.steps, *moves])
            )
        return self._stencils[turn]

    def __call__(self, x: Array, y: Array) -> Array:
        scores, rest = np.empty((len(x), len(self.steps))), ~self.affine
        for k in range(len(self.tables)) if self.affine.any() else ():
            scores[np.ix_(y == k, self.affine)] = self.terms(x[y == k]) @ self.tables[k]
        for part in blocks(len(x), int(rest.sum())) if rest.any() and len(x) else ():
            scores[part, rest] = self._slopes(x[part], y[part], 0) / self.steps[rest]
        return scores

    def _rises(self, x: Array, y: Array) -> Array:
        """Each row's change in log density over each narrow step, as (rows, steps)."""
        model, stencil = self.model, self._stencil(0)
        if not self._factored:
            values = model.log_joint(stencil, x, y)
            return np.asarray((values[1:] - values[0]).T)
        rises, picks = np.empty((len(x), stencil.count - 1)), np.arange(stencil.count)[None]
        for k in range(len(model.labels)):
            changes, slopes = model.factors(stencil, picks, x[y == k], k)
            rises[y == k] = slopes[0] @ changes[0, 1:].T
        return rises

    def _slopes(self, x: Array, y: Array, turn: int) -> Array:
        """The slopes per step. A kink or a far tail can make a step too wide: it then narrows."""
        if self._wide:
            slope = self._rises(x, y) / _NARROWER[1]
            return np.asarray(np.nan_to_num(slope, posinf=0, neginf=0))
        values = self.model.log_joint(self._stencil(turn), x, y)[1:].reshape(4, -1, len(x))
        near, far = (values[0] - values[1]).T / 2, (values[2] - values[3]).T / 4
        gap, slope = np.abs(near - far), (near + (near - far) / 3) / _NARROWER[turn]
        slope = np.where(np.isfinite(slope), slope, 0.0)
        rough = gap > (1e-6 + 1e-4 * np.abs(slope)) * _NARROWER[turn] + 1e-13 * np.abs(values[0].T)
        if turn + 1 < len(_NARROWER) and len(rows := np.flatnonzero(rough.any(1))):
            narrow = np.where(rough[rows], self._slopes(x[rows], y[rows], turn + 1), slope[rows])
            if not turn and (np.abs(narrow - slope[rows]) > 1e-6 + gap[rows] / 10).any():
                self.error = 1e-5  # the scores jump, which any rule sees only to first order
            slope[rows] = narrow
        return np.asarray(slope)


def _power_of_two(value: Array) -> Array:
    return np.asarray(np.exp2(np.round(np.log2(value))))
