"""`Calibration`: an outlook, put to the test of a short seeded simulation where it is in doubt."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..numerics.arrays import Array
from ..simulation.estimate import Goal
from ..simulation.runner import MAX_SIZE, Options, Simulation
from .outlook import Outlook

_TRUSTED = 0.04  # the doubt that needs no check: forecasts are off by up to 3.5 times theirs
_RELIABLE, _RTOL = 0.15, 0.03  # relative errors: of a reliable forecast, and of the simulation
_NIL = 1e-20  # a risk that is as good as zero
_MAX_PARAMETERS = 30  # past which the least simulation takes many seconds
_SECONDS = 1.5  # by the engine's own formula, so that the result is the same on every machine


@dataclass
class Calibration:
    """The outlook's risk, mapped through `anchors`: pairs of its log and a simulation's.

    The map is increasing, and fades into the identity at smaller risks. So it changes what a
    purchase is expected to bring, but never which of two is the better.
    """

    outlook: Outlook
    anchors: list[tuple[float, float]] = field(default_factory=list)
    reliable: bool = True
    note: str = ""
    _latest: float = 0.0

    def risk(self, *sizes: Any) -> Array:
        risk = self.outlook.risk(*sizes)
        if not self.anchors:
            return risk
        ours, simulated = np.transpose(self.anchors)
        shifts = simulated - ours
        faded = ours[0] - max(3.0, 2 * abs(shifts[0]))
        shift = np.interp(np.log(risk), np.r_[faded, ours], np.r_[0.0, shifts])
        return np.asarray(risk * np.exp(shift))

    def settle(self, sizes: Array, *, simulate: bool) -> bool:
        """Judge the forecast at these totals, and return whether that changed it."""
        risk, doubt = float(self.outlook.risk(*sizes)), self.outlook.doubt(sizes)
        if self.anchors and abs(np.log(risk) - self._latest) < 0.2:  # the last simulation stands
            return False
        self.reliable, self.note, changed = sum(doubt.values()) <= _TRUSTED, "", False
        if risk < _NIL:
            self.reliable = True
            self.note = "The risk is as good as zero, and its digits are rough."
        elif simulate and (self.anchors or not self.reliable) and (run := self._simulate(sizes)):
            mean, error = run
            gap, noise = abs(float(np.log(mean / self.risk(*sizes)))), error / mean
            if changed := bool(gap + 2 * noise > 0.8 * _RELIABLE):
                new = np.log(risk), np.log(mean)
                rising = [old for old in self.anchors if np.subtract(old, new).prod() > 0]
                self.anchors, self._latest, gap = sorted([*rising, new]), new[0], 0.0
            self.reliable = gap + 2 * noise <= _RELIABLE
            self.note = f"A short simulation of this plan gave a risk of {mean:.3g} ± {error:.1g}"
            self.note += ", and the forecast is scaled to match." if self.anchors else "."
        if not self.reliable:
            self.distrust(max(doubt, key=doubt.__getitem__))
        return changed

    def distrust(self, cause: str) -> None:
        self.reliable = False
        self.note = (
            f"The forecast may be off by more than {_RELIABLE:.0%}, since {cause}. "
            "Check it with .simulate(), or plan for more data."
        )

    def _simulate(self, sizes: Array) -> tuple[float, float] | None:
        """The learner's risk and its error, if they can be had in a few seconds."""
        belief, goal = self.outlook.belief, Goal(_RTOL, None, (0,), seconds=_SECONDS)
        if belief.extended.space.size > _MAX_PARAMETERS or sizes.max() > MAX_SIZE:
            return None
        options = Options.read(_RTOL, None, "fast", 0, 1, False)
        with suppress(ValueError):  # a case that simulation refuses is judged without it
            simulation = Simulation(belief.population, belief.learner, options)
            ((mean, error, *_),) = simulation.point(goal, tuple(map(int, sizes)))
            if 0 < 2 * error < mean < np.inf:
                return float(mean), float(error)
        return None
