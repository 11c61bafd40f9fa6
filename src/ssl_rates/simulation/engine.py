"""`Engine`: learners on the same simulated training sets, at one size of each kind."""

from collections import Counter
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from scipy.special import betaincc

from ..learners.posterior import check_proper
from ..models.rows import Rows
from ..numerics.arrays import Array
from ..numerics.modes import Peaks, climb
from .alarms import Alarms
from .fits import Batched, Fitter
from .landscape import Landscape
from .outside import Outside
from .pool import PointPool
from .replicates import Message, Replicates
from .resolution import resolve
from .sampler import Sampler, tilted_sampler
from .shared_nodes import SharedNodes
from .sources import Source

_MAX_STEERED = 16  # parameters, past which scores would cost an outside learner more than its fit
_MAX_NUMBERS = 2**22  # in the rows of one batch


class Engine:
    """Turns random numbers into `Replicates`.

    Parameters
    ----------
    landscapes, outsiders : list
        For each learner: its landscape; and the learner itself if it is used only through its
        public methods, when the landscape is the true model's.
    plain : bool
        Whether to draw raw rows, with no tilt and no control.
    lattice : bool
        Whether a Bayes mixture may use a shared lattice.

    Attributes
    ----------
    pilot, least : int
        The replicates that calibrate a run, and the fewest whose standard error can be trusted.
    symmetric : bool
        Whether the risk has so many directions, and so few rare events, that it has little skew.
    error : float
        The relative error that comes from the rules behind the data.
    """

    def __init__(
        self,
        landscapes: list[Landscape],
        outsiders: list[Any],
        rtol: float,
        *,
        plain: bool = False,
        lattice: bool = True,
    ) -> None:
        first, owns = landscapes[0], [outsider is None for outsider in outsiders]
        population, self.sizes = first.population, first.sizes
        self._population, distinct = population, list(dict.fromkeys(landscapes))
        for landscape in distinct:
            _check_posterior(landscape)
        ours = all(owns) and not plain
        alone = lattice and ours and len(owns) == 1 and SharedNodes.suits(first)
        pairs = zip(landscapes, owns, strict=True)
        steered = [one for one, own in pairs if own or one.space.size <= _MAX_STEERED] * (not plain)
        sources, controls, self.error = resolve(
            distinct, list(dict.fromkeys(steered)), rtol, counts=ours, tabulated=alone
        )
        self._controls = [control for control in controls if control.pays]
        self.sampler = Sampler(sources, [])
        if not plain:
            bayes = ours and all(landscape.belief.bayes for landscape in distinct)
            spread = ours and first.space.size <= 8  # two tilts for each parameter
            self.sampler, error = tilted_sampler(distinct, sources, spread=spread, bayes=bayes)
            self.error += error

        self._rows = sum(len(s.cells.x) if s.counted else s.size for s in sources)
        scale = max(landscape.scale for landscape in distinct)
        least = max(landscape.level for landscape in distinct)
        pool = cache(lambda: PointPool(population, self.sizes, scale, rtol / 10, least))

        def fitter(landscape: Landscape, outsider: Any) -> Fitter:
            if outsider is not None:
                return Outside(outsider, landscape, pool(), self._rows)
            # On raw rows a lattice is worth its cost for one parameter only.
            shares = alone or (
                lattice and not plain and landscape.space.size == 1 and SharedNodes.suits(landscape)
            )
            shared = SharedNodes.build(landscape, sources) if shares else None
            tests = (landscape.belief.exact_tester or pool()) if first.test and not shared else None
            return shared or Batched(landscape, tests, self._rows)

        self._adopt(list(map(fitter, landscapes, outsiders, strict=True)))
        self.tabulated, self.shared = alone, alone and isinstance(self.fitters[0], SharedNodes)
        # A plug-in rule's risk in many directions is near normal, and has few controls to weigh.
        wide = first.space.size > 8 and all(fitter.plug_in for fitter in self.fitters)
        rank = min((control.rank for control in controls), default=1) if wide else 1
        skew = np.sqrt(8 / rank)  # of a χ² on so many directions
        self.pilot, self.least = 64 if ours and not wide else 32, 96
        if self.shared:
            self.pilot, self.least = 128, 400
        elif first.space.size <= 4:  # few directions make the risk skewed, and these fits are quick
            self.pilot, self.least = 64, 256
        elif skew < 1 / 4:  # for which Student's t will do
            self.least = 32
        guarded = next(filter(Alarms.threaten, distinct), None)
        self.alarms = Alarms(guarded, self.sampler.sources[0], seek=ours) if guarded else None
        self.symmetric = skew < 1 / 2 and ours and not (self.alarms or first.rivals)
        self.negligible = max(1e-12 * first.scale, 1e-26) if first.test else 1e-6  # as good as zero
        # Relative rounding grows with the counts. A decision boundary is solved for to 1e-8.
        solved = 1e-8 if first.test and population.by_lines else 1e-13
        self.rounding = solved + 2e-16 * self.sizes.sum()

    def _adopt(self, fitters: list[Fitter]) -> None:
        self.fitters, self.seconds = fitters, sum(fitter.seconds for fitter in fitters)
        searches = not all(fitter.landscape.belief.fits_itself for fitter in fitters)
        numbers = self._rows * self._population.model.n_features
        numbers += 2 * len(self._population.frame) ** (1 + searches)  # a search has a frame a set
        self.chunk = max(1, min(_MAX_NUMBERS // numbers, *(fitter.chunk for fitter in fitters)))

    def finer(self, doubtful: Array) -> Engine | None:
        """An engine that is more accurate for the `doubtful` learners, if one is affordable."""
        found = [f.finer() if own else None for f, own in zip(self.fitters, doubtful, strict=True)]
        if not any(found):
            return None
        engine = copy(self)
        engine._adopt([new or old for new, old in zip(found, self.fitters, strict=True)])
        return engine

    def run(self, count: int, rng: np.random.Generator, *, check: bool) -> Replicates:
        # The learners' randomness is kept apart, so that the data does not depend on who learns.
        seed, (data, weight) = int(rng.integers(2**62)), self.sampler.draw(count, rng, self.alarms)
        shifts, columns = {}, [np.empty((count, 0))]
        for control in self._controls:
            shift = control.shifts(data)
            shifts[control.landscape] = shift @ control.root.T
            if (terms := control.terms(shift)).size:
                columns += [
                    terms,
                    shift if 8 * shift.shape[1] <= self.pilot else shift @ control.sureness,
                ]
        values, doubt = np.zeros((2, count, len(self.fitters)))
        messages: Counter[Message] = Counter()
        seconds = 0.0
        for k, fitter in enumerate(self.fitters):
            shift = shifts.get(fitter.landscape, np.zeros(1))
            risks = fitter.risks(data, shift, np.random.default_rng(seed), check=check)
            values[:, k], doubt[:, k], seconds = risks.values, risks.doubt, seconds + risks.seconds
            values[list(risks.faults), k] = np.nan
            messages.update(Message(k, True, text) for text in risks.faults.values())
            messages.update(Message(k, False, text) for text in risks.warnings.values())
        return Replicates(values, weight, np.hstack(columns), doubt, messages, seconds)

    def scarce(self) -> tuple[Array, Array]:
        """By learner: the chance of so few labels of a class that it fails, and that it is lost.

        A rule is lost if its risk is infinite. However seldom a sample would meet such training
        sets, they decide a plug-in rule's risk, so each class is tried with 0, 1, … labels.
        """
        each = map(self._scarce, range(len(self._population.shares)))
        fails, lost = np.minimum(sum(each, np.zeros((2, len(self.fitters)))), 1)
        return fails, lost

    def _scarce(self, label: int) -> Array:
        population, n, rng = self._population, int(self.sizes[0]), np.random.default_rng(0)
        chances, share = np.zeros((2, len(self.fitters))), population.shares[label]
        live = [k for k, fitter in enumerate(self.fitters) if fitter.plug_in and 0 < share < 1]
        counts = np.arange(min(n, population.model.n_features + 2))
        at_most = betaincc(counts + 1, n - counts, share)
        for few in counts[at_most > 1e-9].tolist():
            if not live:
                break
            cells = population.rule_cells(0, int(population.truth.rule(0).exact))
            rare, mass = cells.y == label, cells.counts[0]
            picks = rng.multinomial([few, n - few], [mass * c / (mass @ c) for c in (rare, ~rare)])
            data = self.sampler.draw(1, rng)[0]
            labeled = Rows.of(cells.x, cells.y, picks.sum(0)).occupied()
            for k in list(live):
                risks = self.fitters[k].risks((labeled, *data[1:]), 0.0, rng, check=False)
                if np.isfinite(risks.values[0]) and not risks.faults:
                    live.remove(k)
                else:
                    chances[int(not risks.faults), k] += at_most[few] - chances[:, k].sum()
        return chances


def _check_posterior(landscape: Landscape) -> None:
    """Refuse sizes and a prior that leave the posterior improper, or at the mercy of its width."""
    belief, sizes = landscape.belief, landscape.sizes
    if not belief.bayes:
        return
    model, tiny = belief.model, sizes.sum() <= belief.model.n_features + 1
    if tiny or not belief.prior.surely_proper:
        sources = [Source(landscape.population, k, int(s), 0, s > 1e4) for k, s in enumerate(sizes)]
        data = Sampler(sources, []).draw(1, np.random.default_rng(0))[0]
        f = belief.objective(data, prior=True).one(0)
        if tiny:
            model.check_data(f.data[0], f.data[1], [str(j) for j in range(model.n_features)])
        check_proper(f, climb(f, Peaks.at(f, landscape.center[None])))
    for f, vacancy, log_odds in landscape.starved.values():
        if log_odds > np.log(
            0.01 / 30
        ):  # at some 30 nats, such sets would be a hundredth of the risk
            belief.prior.check_informed(f, vacancy)
