"""Runs learners over many sizes, and reports what went wrong."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..learners.maximum_likelihood import MaximumLikelihood
from ..numerics.arrays import Array, Seed, plain, quiet
from ..numerics.checks import all_sizes, generator, number, size, warn
from ..numerics.parallel import Map, Workers, mapper, progress_bar
from ..theory.belief import Belief, is_own
from ..theory.population import Population
from ..theory.wrong_model import WrongModel, own_curve
from .engine import Engine
from .entries import UNFINISHED, Entry, entries, notes
from .estimate import Goal, estimate
from .landscape import Landscape
from .outside import check_learner
from .result import RiskEstimate
from .sources import FEW

MAX_SIZE = 10**12
MAX_RAW = 2 * 10**6
"""The most numbers in a training set that is drawn row by row."""
MAX_POINTS = 10**4


@dataclass(frozen=True)
class Options:
    """The options that every simulation takes, checked."""

    rtol: float | None
    replicates: int | None
    direct: bool
    seed: int
    map: Map
    progress: bool | None

    @classmethod
    def read(
        cls,
        rtol: Any,
        replicates: Any,
        method: str,
        rng: Seed,
        workers: Workers,
        progress: bool | None,
    ) -> Options:
        if method not in ("fast", "direct"):
            raise ValueError(f"method must be 'fast' or 'direct', not {method!r:.80}")
        if replicates is not None:
            replicates = size("replicates", replicates, 2, 10**9)
        if rtol is not None or replicates is None:
            rtol = 0.01 if rtol is None else number("rtol", rtol, 0, 1)
        seed = int(generator(rng).integers(2**62))
        return cls(rtol, replicates, method == "direct", seed, mapper(workers), progress)


def check_sizes(n: Any, m: Any, extra: Any = None) -> list[Array]:
    sizes = all_sizes(n, m, extra)
    if not 0 < sizes[0].size <= MAX_POINTS:
        raise ValueError(f"n and m give {sizes[0].size:,} sizes; the limit is 1 to {MAX_POINTS:,}")
    if (largest := np.max(sizes)) > MAX_SIZE:
        raise ValueError(
            f"a size of {largest:g} is past the limit of 1e12 for simulation, where rounding "
            "takes over; use asymptotic_risk"
        )
    return sizes


class Simulation:
    """Learners on a population, ready for any sizes. With no `test` it gives the redundancy.

    `learners` is one, or a mapping of names to several.
    """

    def __init__(
        self, population: Population, learners: Any, options: Options, *, test: bool = True
    ) -> None:
        self.population, self.options, self.test = population, options, test
        self.names = tuple(learners) if isinstance(learners, Mapping) else ()
        given = list(learners.values()) if isinstance(learners, Mapping) else [learners]
        if not given:
            raise ValueError("learner is an empty mapping; name one learner or more")
        self.outsiders = [
            None if is_own(one) and not (options.direct and test) else one for one in given
        ]
        for outsider in self.outsiders:
            if outsider is not None:
                check_learner(outsider, population)
        # An outside learner is steered as the true model's own fit would be.
        self._own = list(map(is_own, given))
        ours = None
        if not all(self._own):
            ours = Belief(population, MaximumLikelihood(population.model, unlabeled_weight=1))
        self.beliefs = [
            ours if ours and not is_own(one) else Belief(population, one) for one in given
        ]
        self._curves = {belief: own_curve(belief) for belief in self.beliefs}
        for belief in self.beliefs:
            u = belief.prior.space.unconstrain(belief.truth.one(0))[None] if belief.true else None
            if u is not None and not np.isfinite(belief.prior.log_density(u, belief.truth)).all():
                raise ValueError(
                    "the prior has no density at theta, so the mixture could never learn it"
                )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"options": replace(self.options, map=map)}  # a pool cannot be sent

    @property
    def quantity(self) -> str:
        loss = self.population.loss.name.replace("zero_one", "0-1")
        return f"excess risk under {loss} loss" if self.test else "redundancy"

    def theory(self, learner: int, *sizes: Any, floor: bool = False) -> Array:
        """A learner's own first-order risk, or just its `floor`; NaN if it has no theory."""
        belief = self.beliefs[learner]
        curve, guarded = self._curves[belief], belief.weight == "auto" and not belief.true
        if not floor:
            values = curve.risk(*sizes)
        else:
            values = (
                curve.terms(*sizes)[..., 0]
                if isinstance(curve, WrongModel)
                else 0 * curve.risk(*sizes)
            )
        has_one = self._own[learner] and not (isinstance(curve, WrongModel) and curve.diverges)
        return np.where(has_one & ~(guarded & np.greater(sizes[1], 0)), values, np.nan)

    @quiet
    def point(self, goal: Goal, point: tuple[int, ...]) -> list[Entry]:
        """Simulate one size of each kind."""
        goal = replace(
            goal, seed=(*goal.seed, *(part for size in point for part in divmod(size, 2**32)))
        )
        sizes, direct = np.array(point, float), self.options.direct
        found = {b: Landscape(b, curve, sizes, test=self.test) for b, curve in self._curves.items()}
        landscapes = [found[belief] for belief in self.beliefs]
        build = partial(Engine, landscapes, self.outsiders, goal.rtol, plain=direct)
        engine = build()
        if engine.tabulated and not engine.shared:  # its many cells were meant for a lattice
            engine = build(lattice=False)
        # With a real label and few rows the trouble is in the test rule, which sampling shares.
        curable = engine.shared and (self.population.model.classes is not None or point[0] > FEW)
        result = estimate(engine, goal, partial(build, lattice=False) if curable else None)
        return entries(result, self.options.rtol, direct=direct)

    def run(self, sizes: list[Array], theory: Callable[..., Array] | None = None) -> RiskEstimate:
        """Simulate at every one of the `sizes`. `theory` stands in for the learner's own."""
        options = self.options
        raw = self.options.direct or any(o is not None for o in self.outsiders)
        if raw and (numbers := np.sum(sizes, 0).max() * self.population.model.n_features) > MAX_RAW:
            raise ValueError(
                f"method='direct' and outside learners need raw rows, and (n + m) × features = "
                f"{numbers:g} is past their limit of {MAX_RAW:,}; our own learners reach 1e12"
            )
        points = list(zip(*(size.astype(int).ravel().tolist() for size in sizes), strict=True))
        distinct = list(dict.fromkeys(points))
        goal = Goal(options.rtol or 0.01, options.replicates, (options.seed,))
        found = dict.fromkeys(distinct, [UNFINISHED] * len(self.beliefs))
        try:
            with progress_bar(options.progress, len(distinct), "simulating") as advance:
                # Many sizes are shared out whole, and a few are each split up, on the same streams.
                many = len(distinct) >= 8 and options.map is not map
                goal = goal if many else replace(goal, map=options.map, advance=advance)
                outcomes = (options.map if many else map)(partial(self.point, goal), distinct)
                for point, outcome in zip(distinct, outcomes, strict=True):
                    found[point] = outcome
                    advance(many)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["partial"] = self._result(sizes, points, found, theory)
            interrupt.add_note(
                "The sizes that finished are in .partial, as in sys.last_value.partial"
            )
            raise
        result = self._result(sizes, points, found, theory)
        rows = [r for v in found.values() for r in v]
        problems = result.notes[: len({row.problem for row in rows} - {""})]
        if all(row.failures >= row.replicates for row in rows):
            raise ValueError(f"the learner failed on every training set. {problems[0]}")
        if problems:
            warn(" ".join(problems[:3]) + " See .notes for more." * (len(problems) > 3))
        return result

    def _result(
        self,
        sizes: list[Array],
        points: list[tuple[int, ...]],
        found: dict[tuple[int, ...], list[Entry]],
        theory: Callable[..., Array] | None,
    ) -> RiskEstimate:
        names, every = self.names, range(len(self.beliefs))
        # Learners vary slowest, so that they take the first axis.
        rows = [
            (f"{names[k]}: at" if names else "At", p, found[p][k]) for k in every for p in points
        ]
        problems = notes((who, point, row.problem) for who, point, row in rows)
        remarks = notes((who, point, row.remark) for who, point, row in rows)
        shape = (len(names), *sizes[0].shape) if names else sizes[0].shape
        table: dict[str, Any] = {
            name: [getattr(row, name) for *_, row in rows] for name in Entry._fields[:-2]
        }
        table["converged"] = [not row.problem for *_, row in rows]
        theories = tuple(theory or partial(self.theory, k) for k in every)
        table["asymptotic"] = [one(*sizes) for one in theories]
        efficient = theory or self.population.curve.risk
        table["efficient"] = [efficient(*sizes)] * len(every)
        fields = {name: plain(np.reshape(values, shape)) for name, values in table.items()}
        n, m, *extra = (plain(np.broadcast_to(size.astype(int), shape).copy()) for size in sizes)
        return RiskEstimate(
            self.quantity,
            n,
            m,
            dict(zip(self.population.kinds, extra, strict=True)),
            **fields,
            notes=(*problems, *remarks),
            learners=names,
            _theories=theories,
            _efficient=efficient,
        )
