"""`excess_risk` and `redundancy`: the public face of the simulation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..data.faults import check_model, examine
from ..data.truth import Truth
from ..kinds.kind import Kind
from ..learners.bayes_mixture import MAX_POSTERIOR_PARAMETERS, BayesMixture
from ..losses.base import Loss
from ..losses.standard import LogLoss, as_loss
from ..models.model import Model
from ..numerics.arrays import Array, Seed, quiet
from ..numerics.parallel import Workers
from ..theory.first_order import in_blocks
from ..theory.massart import massart_beta, massart_odds
from ..theory.population import Population
from .result import RiskEstimate
from .runner import Options, Simulation, check_sizes


@quiet
def excess_risk(
    model: Model,
    theta: Any,
    n: Any,
    m: Any = 0,
    *,
    extra: Mapping[Kind, Any] | None = None,
    loss: str | Loss = "log",
    prior: Any = None,
    learner: Any = None,
    rtol: float | None = None,
    replicates: int | None = None,
    method: str = "fast",
    bound: bool = False,
    rng: Seed = None,
    workers: Workers = 1,
    progress: bool | None = None,
) -> RiskEstimate:
    """Estimate the expected excess risk of a learner by simulation at `theta`.

    Parameters
    ----------
    model : Model
    theta : mapping, number or sequence
        The truth. No learner sees it.
    n, m : array_like
        Labeled and unlabeled sizes, which broadcast. Each may be up to 10¹².
    extra : mapping, optional
        The size of each other kind of example, given as `m` is.
    loss : {"log", "squared", "zero_one"} or CustomLoss
    prior : optional
        The prior of the Bayes mixture; see `BayesMixture`.
    learner : optional
        By default, the Bayes mixture of Eq. (4). Otherwise a `MaximumLikelihood` or a
        `BayesMixture`, whose model may be wrong; an object with ``fit(x, y, x_unlabeled)``; a
        scikit-learn estimator; or a mapping of names to learners, which then see the same
        training sets.
    rtol : float, optional
        The relative standard error to reach. It is 0.01 unless `replicates` is given.
    replicates : int, optional
        Simulate exactly this many training sets at each size.
    method : {"fast", "direct"}
        ``"direct"`` is the plain check: raw samples, the public learner, no control variate.
    bound : bool, optional
        Also simulate the bound of Lemma 1, or of the repaired Lemma 2: information / β.
    rng : seed or Generator, optional
        A seed gives the same result for any `workers`.
    workers : int or map-like, optional
        A number of processes, -1 for all cores, or a ``map`` such as a Dask executor's.
    progress : bool, optional
        By default a bar appears on long work if tqdm is installed.

    Examples
    --------
    >>> risk = sr.excess_risk(sr.CastelliCover(), 0.5, n=100, m=[0, 10**6], rng=0)
    >>> (risk.estimate / risk.asymptotic).round(2)
    array([0.98, 1.  ])
    """
    options = Options.read(rtol, replicates, method, rng, workers, progress)
    sizes = check_sizes(n, m, extra)
    if learner is not None and (prior is not None or bound):
        raise ValueError(
            "prior= and bound= belong to the default learner; with learner=, give the prior to "
            "BayesMixture(model, prior)"
        )
    truth = examine(model, theta) if learner is not None else bayes_truth(model, theta)
    population = Population(truth, as_loss(loss, truth.model), list(extra or ()))
    if learner is not None:
        return Simulation(population, learner, options).run(sizes)
    beta = lemma_beta(population) if bound else 1.0
    result = log = Simulation(population, BayesMixture.of(truth.model, prior), options).run(sizes)
    if not bound:
        return result
    if not isinstance(population.loss, LogLoss):
        population = Population(truth, LogLoss(), population.kinds)
        log = Simulation(population, BayesMixture.of(truth.model, prior), options).run(sizes)
    return replace(result, bound=log.estimate / beta, bound_error=log.standard_error / beta)


def bayes_truth(model: Model, theta: Any) -> Truth:
    """The truth, for a model that is small enough for its Bayes mixture to be simulated."""
    what = "simulation of the Bayes mixture (learner=MaximumLikelihood(model) takes more)"
    return examine(check_model(model, MAX_POSTERIOR_PARAMETERS, what), theta)


def lemma_beta(population: Population) -> float:
    """The β with which the information bounds the population's risk; an error if there is none."""
    loss = population.loss
    if loss.beta is not None:
        return loss.beta
    if loss.smooth:
        raise ValueError(
            f"the loss {loss!r} has no beta here: it is not known to be exp-concave. The squared "
            "loss needs a bounded label, and a CustomLoss needs beta="
        )
    odds = massart_odds(population.truth)
    if not odds > 1:
        raise ValueError(
            "the 0-1 loss has no beta here: that needs Massart's condition, odds of at least "
            "some a > 1 at every x, which " + ("fails" if odds == 1 else "could not be shown")
        )
    return float(massart_beta(odds))


@quiet
def redundancy(
    model: Model,
    theta: Any,
    n: Any,
    m: Any = 0,
    *,
    extra: Mapping[Kind, Any] | None = None,
    prior: Any = None,
    rtol: float | None = None,
    replicates: int | None = None,
    method: str = "fast",
    rng: Seed = None,
    workers: Workers = 1,
    progress: bool | None = None,
) -> RiskEstimate:
    """Estimate Lemma 4's divergence D(n, m) from the true law of the data to the Bayes mixture's.

    The arguments are those of `excess_risk`; the prior must be proper. In the result,
    `asymptotic` is the expansion ½ log det(n I_XY + m I_X) − (d/2) log 2πe − log q(θ).

    Examples
    --------
    >>> result = sr.redundancy(sr.CastelliCover(), 0.5, n=100, rng=0)
    >>> round(result.estimate, 3), round(result.asymptotic, 3)
    (1.587, 1.577)
    """
    options = Options.read(rtol, replicates, method, rng, workers, progress)
    sizes, truth = check_sizes(n, m, extra), bayes_truth(model, theta)
    population = Population(truth, LogLoss(), list(extra or ()))
    simulation = Simulation(population, BayesMixture.of(truth.model, prior), options, test=False)
    own, thetas = simulation.beliefs[0].prior, simulation.beliefs[0].truth
    if (log_normalizer := own.log_normalizer) is None:
        raise ValueError(
            f"prior={prior!r} is improper on the parameters of {model!r}, so the mixture of "
            "Lemma 4 is not a distribution; give a proper prior by name"
        )
    u = own.space.unconstrain(thetas.one(0))[None]
    log_q = own.log_density(u, thetas)[0] - own.space.log_jacobian(u)[0] - log_normalizer
    log_volume = np.linalg.slogdet(population.frame)[1] + u.size * (np.log(2 * np.pi) + 1) / 2
    return simulation.run(sizes, partial(_expansion, population.informations, -log_volume - log_q))


def _expansion(informations: list[Array], constant: float, *sizes: Any) -> Array:
    def log_det(rows: Array) -> Array:
        return np.asarray(np.linalg.slogdet(np.tensordot(rows, informations, 1))[1])

    values = in_blocks(log_det, sizes, informations[0].size) / 2 + constant
    # It needs data on every parameter.
    return np.asarray(np.where(values > -np.inf, values, np.nan))
