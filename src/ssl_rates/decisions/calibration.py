"""`Calibration`: an outlook, put to the test of a short seeded simulation where it is in doubt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..learners.priors import Prior
from ..numerics.arrays import Array
from ..simulation.contenders import WarmBayes
from ..simulation.engine import Engine, Replicates
from ..simulation.experiment import Experiment
from ..simulation.refit import Refit
from ..simulation.runner import MAX_SIZE
from ..simulation.shared_nodes import SharedNodes
from ..simulation.study import Study
from .outlook import Doubt, Outlook

_CHECKED, _TRUSTED, _TOLERATED = 0.05, 0.2, 0.12  # relative errors
_NIL = 1e-20  # a risk that is as good as zero
_MAX_REFIT_PARAMETERS = 12
_SECONDS = 1.5  # by the engine's own formula, so that the result is the same on every machine
_CAUSES = {
    "few": "the sizes are too small for first order",
    "bound": "theta is within a few standard errors of a bound",
    "naming": "there are too few rows to tell which cluster is which class",
    "integrals": "the integrals over so many features are rough",
}


@dataclass
class Calibration:
    """The outlook's risk, times a factor that is exp(`shift`) where that risk is exp(`anchor`).

    The factor fades out at smaller risks. It depends on the risk alone and keeps its order, so it
    changes what a purchase is expected to bring, but never which of two is the better.
    """

    outlook: Outlook
    anchor: float = 0.0
    shift: float = 0.0
    reliable: bool = True
    note: str = ""

    def risk(self, n: Any, m: Any) -> Array:
        risk = self.outlook.risk(n, m)
        if not self.shift:
            return risk
        fade = 1 + (np.log(risk) - self.anchor) / max(3.0, 2 * abs(self.shift))
        return np.asarray(risk * np.exp(self.shift * np.clip(fade, 0, 1)))

    def settle(self, n: float, m: float, *, simulate: bool) -> bool:
        """Judge the forecast at these totals, and return whether that changed it."""
        risk, doubt = float(self.outlook.risk(n, m)), self.outlook.doubt(n, m)
        before, expected = (self.anchor, self.shift), float(self.risk(n, m))
        total = sum(doubt) * (risk > _NIL)
        self.reliable, self.note = total <= _TRUSTED, ""
        if simulate and total > _CHECKED and (found := self._simulate(n, m, doubt)):
            mean, error = found
            self.reliable = error <= _TRUSTED / 2 * mean
            # A change must stand clear of the noise; it is finer once the first has been made.
            slack = max(2 * error / mean, _TOLERATED / (3 if self.shift else 1))
            if abs(np.log(mean / expected)) > slack:
                self.anchor, self.shift = np.log(risk), np.log(mean / risk)
            self.note = f"A short simulation of this plan gave a risk of {mean:.3g} ± {error:.1g}"
            self.note += ", and the forecast is scaled to match." if self.shift else "."
        if not self.reliable:
            self.distrust(_CAUSES[doubt._fields[np.argmax(doubt)]])
        return (self.anchor, self.shift) != before

    def distrust(self, cause: str) -> None:
        self.reliable = False
        self.note = (
            f"The forecast may be off by more than 25%, since {cause}. "
            "Check it with .simulate(), or plan for more data."
        )

    @cached_property
    def _study(self) -> Study:
        outlook = self.outlook
        study = Study(outlook.population, Prior(outlook.population.model), outlook.loss)
        study.information, study.first_order = outlook.information, outlook.theory
        return study

    def _engine(self, n: float, m: float, doubt: Doubt) -> Engine | None:
        """An engine that is quick enough, and less noisy than the forecast is doubtful."""
        study = self._study
        if len(study.u) > _MAX_REFIT_PARAMETERS or max(n, m) > MAX_SIZE:
            return None
        if SharedNodes.suits(study):
            experiment = Experiment(study, n, m, raw=0, tolerance=1e-3)
            if shared := SharedNodes.build(experiment):
                return shared
        # A hundred fits cannot pin down the skewed risk of vague clusters, but they can find
        # what a bound does.
        if doubt.bound > _TOLERATED or self.outlook.margins:
            raw = len(study.population.rule(1).x)
            return Refit(Experiment(study, n, m, raw=raw, tolerance=1e-2), [WarmBayes(study.prior)])
        return None

    def _simulate(self, n: float, m: float, doubt: Doubt) -> tuple[float, float] | None:
        """The Bayes mixture's risk and its error, if they can be had in a few seconds."""
        if (engine := self._engine(int(n), int(m), doubt)) is None:
            return None
        rng, parts = np.random.default_rng(0), []
        first = 256 if isinstance(engine, SharedNodes) else 64
        most = np.clip(_SECONDS / engine.seconds, first, 32 * first)
        for count in first * 2 ** np.arange(6):
            size = min(engine.chunk, first)
            while len(parts) * size < min(count, most):
                parts.append(engine.run(size, rng, check=not parts))
            batch = Replicates.join(parts)
            values = batch.residuals(batch.coefficients())
            mean, noise = values.mean(), values.std() / np.sqrt(len(values))
            if not noise > 0.02 * mean or count >= most:
                break
        checked = batch if engine.always_checks else parts[0]
        rough = (checked.weight @ checked.doubt)[0] / len(checked.weight)
        error = np.hypot(noise, abs(rough) + engine.error * mean)
        return (float(mean), float(error)) if 0 < 2 * error < mean < np.inf else None
