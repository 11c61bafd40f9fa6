"""`validate_theorem`: follow each regime of Theorem 1 until the scaled risk settles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..display.regimes import regime_curves
from ..display.tables import Table
from ..fisher.information import FisherInformation
from ..learners.bayes_mixture import BayesMixture
from ..losses.base import Loss
from ..losses.standard import LogLoss, as_loss
from ..models.model import Model
from ..numerics.arrays import Array, Seed, quiet
from ..numerics.checks import number
from ..numerics.parallel import Workers, progress_bar
from ..theory.first_order import FirstOrder
from ..theory.population import Population
from .risk import bayes_truth, lemma_beta
from .runner import MAX_SIZE, Options, Simulation

_Z = 4.0  # standard errors allowed
_HIGHER_ORDER = 0.01  # and the share allowed for what first order leaves out
_SETTLED = 0.03  # the change over a tenfold n, which leaves a tenth as much to come


@dataclass(frozen=True)
class Regime:
    """One regime of Theorem 1, simulated at growing sizes.

    The errors of the constant and the slope count the simulation's, and half of the drift over
    the last tenfold step, which stands for the distance still to go to the limit.

    Attributes
    ----------
    measured, measured_error, theory, bound : float
        The constant: the risk times 2n (2m for K3) at the largest size, its limit by first-order
        theory, and the theorem's K. The last two are equal for log loss.
    slope, slope_error, theory_slope : float
        The slope of log risk against log n, between the two largest sizes.
    n, m, risk, standard_error, first_order : ndarray
        The curve.
    """

    name: str
    constant: str
    measured: float
    measured_error: float
    theory: float
    bound: float | None
    slope: float
    slope_error: float
    theory_slope: float
    agrees: bool
    n: Array
    m: Array
    risk: Array
    standard_error: Array
    first_order: Array


@dataclass(frozen=True, repr=False)
class Validation(Table):
    """The result of `validate_theorem`.

    Attributes
    ----------
    passed : bool or None
        Whether the simulation confirms the theorem. None if the theorem does not apply to the
        loss; each regime's `agrees` then still tests the first-order risk.
    regimes : tuple of Regime
    """

    passed: bool | None
    regimes: tuple[Regime, ...]
    quantity: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, list[Any]]:
        names = ["constant", "measured", "measured_error", "theory"]
        names += ["bound"] * any(r.bound not in (None, r.theory) for r in self.regimes)
        names += ["slope", "slope_error", "theory_slope", "agrees"]
        table = {name: [getattr(regime, name) for regime in self.regimes] for name in names}
        return {"regime": [regime.name for regime in self.regimes], **table}

    def _title(self) -> str:
        verdict = {True: "confirmed", False: "NOT confirmed", None: "does not apply"}[self.passed]
        return f"Theorem 1, {self.quantity}: {verdict}"

    def _notes(self) -> list[str]:
        return list(self.notes)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the simulated risk in each regime beside the theory's."""
        return regime_curves([vars(regime) for regime in self.regimes], self.quantity, ax)


@quiet
def validate_theorem(
    model: Model,
    theta: Any,
    *,
    information: FisherInformation | None = None,
    loss: str | Loss = "log",
    prior: Any = None,
    alpha: float = 10.0,
    gamma: float | None = None,
    rtol: float = 0.01,
    rng: Seed = None,
    workers: Workers = 1,
    progress: bool | None = None,
) -> Validation:
    """Test Theorem 1 by simulation, with m = 0, m = αn and m = n^(1+γ).

    In each regime n grows tenfold until the ratio of risk to theory settles. The regime agrees
    if that ratio is 1, and the slope the theory's, to within 1% and four standard errors. The
    arguments not listed here are those of `excess_risk`.

    Parameters
    ----------
    information : FisherInformation, optional
        Matrices derived by hand, to test in place of the computed ones. Rows that bear the names of
        the model's parameters may come in any order.
    alpha, gamma : float, optional
        By default γ is 1/2, or larger if K3 would not emerge by m = 10¹¹.

    Examples
    --------
    >>> sr.validate_theorem(sr.CastelliCover(), 0.5, rng=0).passed
    True
    >>> wrong = sr.FisherInformation(4, 1.6)
    >>> sr.validate_theorem(sr.CastelliCover(), 0.5, information=wrong, rng=0).passed
    False
    """
    truth = bayes_truth(model, theta)
    model = truth.model
    options = Options.read(rtol, None, "fast", rng, workers, False)
    loss, alpha = as_loss(loss, model), number("alpha", alpha, 1e-4, 1e6, closed=True)
    population = Population(truth, loss)
    simulation = Simulation(population, BayesMixture.of(model, prior), options)
    theory, notes = FirstOrder.of_whitened(population.information, *population.hessian), []
    disagrees = False
    if information is not None:
        information = _in_order(information, model.space.names)
        theory = FirstOrder.of(truth, loss, information)
        joint, marginal = _differences(information, population.information)
        if joint:
            notes.append(
                f"The given I_XY is not the model's: {joint}. The constants of log loss depend on "
                "the spectrum alone, which other parameters would share, so they cannot show that."
            )
        elif disagrees := bool(marginal):
            notes.append(f"The given I_X is not the model's: {marginal}.")
    try:
        beta = 1.0 if isinstance(loss, LogLoss) else lemma_beta(population)
    except ValueError as error:
        beta = np.nan
        notes.append(f"The theorem does not apply, since {error}. The table tests the exact risk.")
    bound = FirstOrder.of_log_loss(information or population.information)

    # K3 emerges once n is small beside m λ in every direction that unlabeled rows teach.
    weakest = population.information.spectrum[population.information.spectrum > 0].min(initial=1.0)
    if gamma is None:
        gamma = next((g for g in (0.5, 1.0) if (1000 / weakest) ** (1 + 1 / g) < 1e11), 2.0)
    power = 1 + number("gamma", gamma, 0.05, 3, closed=True)
    late = min((1000 / weakest) ** (1 / (power - 1)), 1e11 ** (1 / power))
    plans = [
        ("m = 0", "K2", (0.0, 1.0), (1, 0), 1e5),
        (f"m = {alpha:g}n", "K1", (alpha, 1.0), (1, alpha), 1e5),
        (f"m = n^{power:g}", "K3", (1.0, power), (0, 1), max(late, min(1e5, 1e10 ** (1 / power)))),
    ]
    regimes = []
    with progress_bar(progress, len(plans), "validating") as advance:
        for name, constant, rule, limit, top in plans:
            curve = _follow(simulation, rule, top)
            k = None if np.isnan(beta) else float(2 * bound.risk(*limit) / beta)
            regime = _judge(name, constant, curve, theory, float(2 * theory.risk(*limit)), rule[1])
            regimes.append(replace(regime, bound=k))
            advance(1)
    last = regimes[-1]
    if np.isinf(last.theory):
        floor = 2 * theory.risk(1, np.inf)
        notes.append(
            f"K3 is infinite: only labels teach some direction, so {floor:.4g} / 2n remains."
        )
    elif 2 * last.m[-1] * last.first_order[-1] < 0.98 * last.theory:
        notes.append("K3 is not reached by m = 1e12, so that row is tested at its own size.")
    if not theory.weights.any():
        notes.append("The first-order risk is zero: the risk falls faster than any power of n.")
    within = all(r.bound is None or r.theory <= 1.001 * r.bound for r in regimes)
    passed = None if np.isnan(beta) else within and all(r.agrees for r in regimes)
    passed = False if disagrees else passed
    return Validation(passed, tuple(regimes), simulation.quantity, tuple(notes))


def _in_order(given: Any, names: Sequence[str]) -> FisherInformation:
    """A user's matrices, in the order of the model's parameters if they bear those `names`."""
    if not isinstance(given, FisherInformation):
        raise TypeError("information must be a FisherInformation(joint, marginal)")
    if len(given.joint) != len(names):
        raise ValueError(
            f"information is for {len(given.joint)} parameters, but the model has "
            f"{len(names)}: {names}"
        )
    if given.names == tuple(names) or set(given.names) != set(names):
        return given
    order = np.ix_(*[list(map(given.names.index, names))] * 2)
    return FisherInformation(
        given.joint[order], given.marginal[order], names=names, error=given.error
    )


def _differences(given: FisherInformation, own: FisherInformation) -> list[str]:
    """For I_XY and for I_X, the entry furthest from the model's, if it is off by over 1%."""
    scale, found = np.sqrt(np.diag(own.joint)), []
    for theirs, ours in (given.joint, own.joint), (given.marginal, own.marginal):
        gaps = np.abs(theirs - ours) / np.outer(scale, scale)
        i, j = divmod(int(gaps.argmax()), len(gaps))
        text = f"at {own.names[i]}, {own.names[j]} it has {theirs[i, j]:.4g}, not {ours[i, j]:.4g}"
        found.append(text if gaps[i, j] > _HIGHER_ORDER + own.error + given.error else "")
    return found


def _follow(simulation: Simulation, rule: tuple[float, float], top: float) -> Array:
    """Simulate m = factor · n^power up to n = `top` and on, until the risk settles.

    Returns the rows n, m, risk and standard error.
    """

    def run(n: Array) -> Array:
        m = np.round(rule[0] * n ** rule[1])
        result = simulation.run([n, m])
        return np.array([n, m, result.estimate, result.standard_error])

    # Small sizes only fill the plot, so they are left out where they are costly.
    model = simulation.population.model
    cheap = model.space.size <= 2 and model.n_features == 1
    first = (10 if model.unimodal else 100) if cheap else top / 100
    steps = max(2, int(np.log10(top / first) + 1e-9))
    curve = run(np.ceil(top / 10.0 ** np.arange(steps, -1, -1) - 1e-6))
    while max(n := 10 * curve[0, -1], rule[0] * n ** rule[1]) <= MAX_SIZE:
        ratio, error = curve[2:, -2:] / simulation.theory(0, *curve[:2, -2:])
        if not abs(ratio[1] - ratio[0]) > _SETTLED + _Z * np.hypot(*error):
            break
        curve = np.hstack([curve, run(np.array([n]))])
    return curve


def _judge(
    name: str, constant: str, curve: Array, theory: FirstOrder, limit: float, power: float
) -> Regime:
    n, m, risk, error = curve
    expected, size = theory.risk(n, m), m if constant == "K3" else n
    agrees = abs(risk[-1] - expected[-1]) <= _HIGHER_ORDER * expected[-1] + _Z * error[-1]
    slope, slope_error, theory_slope = -np.inf, 0.0, -np.inf
    if expected[-1] > 0:
        span = np.log(n[-1] / n[-2])
        before, slope = (np.diff(np.log(risk)) / np.diff(np.log(n)))[-2:].tolist()
        noise = np.hypot(*(error / risk)[-2:]) / span
        gap = abs(slope - np.log(expected[-1] / expected[-2]) / span)
        agrees &= gap <= 2.5 * _HIGHER_ORDER + _Z * noise and error[-1] < 0.04 * risk[-1]
        slope_error = float(np.hypot(noise, (slope - before) / 2))
        theory_slope = -power if np.isfinite(limit) else -1.0
    scaled = 2 * size * risk
    return Regime(
        name,
        constant,
        measured=float(scaled[-1]),
        measured_error=float(np.hypot(2 * size[-1] * error[-1], (scaled[-1] - scaled[-2]) / 2)),
        theory=limit,
        bound=None,
        slope=slope,
        slope_error=slope_error,
        theory_slope=theory_slope,
        agrees=bool(agrees),
        n=n,
        m=m,
        risk=risk,
        standard_error=error,
        first_order=expected,
    )
