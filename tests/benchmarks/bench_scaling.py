"""Each public call at its usual size, and with ten times the rows, features, classes or parameters.

Each case has a process of its own, so that the peak memory is its own, with the interpreter's.
"""

import multiprocessing
import resource
import signal
import time
import warnings
from types import SimpleNamespace

import numpy as np
from scipy import stats
from timing import compare

import ssl_rates as sr

LIMIT = 20  # seconds


def normal(classes=2, features=2, rows=1):
    """Tied normal classes on a grid, 2.5 apart, with 50 labeled and 500 unlabeled rows each."""
    means = 2.5 * np.c_[np.arange(classes) % 5, np.arange(classes) // 5] @ np.eye(2, features)
    theta = {"weights": np.ones(classes) / classes, "means": means, "covariances": np.eye(features)}
    return sr.GaussianMixture(classes, features), theta, 50 * classes * rows, 500 * classes * rows


def own(parameters):
    """A user's mixture with the means ±μ."""
    bounds = {"mu": (np.full(parameters, -4), np.full(parameters, 4))}
    laws = lambda mu: {0: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))}  # noqa: E731
    return sr.MixtureModel(laws, bounds=bounds), {"mu": np.eye(parameters)[0]}, 100, 1000


def minimax(case):
    """It takes one parameter, so here that is the weight of the case's first class."""
    means = case.theta.get("means", np.outer([-1, 1], case.theta.get("mu", 0)))

    def laws(p):
        weights = [p] + [(1 - p) / (len(means) - 1)] * (len(means) - 1)
        return dict(enumerate(zip(weights, map(stats.norm, means), strict=True)))

    model = sr.MixtureModel(laws, bounds={"p": (0, 1)})
    return sr.minimax_risk(model, n := case.n // len(means) // 5, 5 * n, rng=0)


SIZES = {
    "usual": normal,
    "10× rows": lambda: normal(rows=10),
    "10× features": lambda: normal(features=20),
    "10× classes": lambda: normal(classes=20),
    "a user's 3 parameters": lambda: own(3),
    "a user's 30": lambda: own(30),
}
CALLS = {
    "fisher_information": lambda c: sr.fisher_information(c.model, c.theta),
    "loss_hessian": lambda c: sr.loss_hessian(c.model, c.theta, loss="zero_one"),
    "asymptotic_risk": lambda c: sr.asymptotic_risk(*c.study),
    "exchange_rate": lambda c: sr.exchange_rate(*c.study),
    "risk_terms, wrong model": lambda c: sr.risk_terms(*c.study, learner=c.wrong),
    "check_conditions": lambda c: sr.check_conditions(c.model, c.theta),
    "excess_risk, EM": lambda c: sr.excess_risk(*c.study, learner=c.em, rng=0),
    "excess_risk, Bayes": lambda c: sr.excess_risk(*c.study, rng=0),
    "redundancy": lambda c: sr.redundancy(*c.study, rng=0),
    "validate_theorem": lambda c: sr.validate_theorem(c.model, c.theta, rng=0),
    "plan": lambda c: sr.plan(c.model, c.theta, label_cost=1, unlabeled_cost=0.01, budget=c.n),
    "assess": lambda c: repr(sr.assess(*c.data, rng=0)),
    "assess(model=)": lambda c: repr(sr.assess(*c.data, model=c.model, rng=0)),
    "minimax_risk": minimax,
    "MaximumLikelihood": lambda c: sr.MaximumLikelihood(c.model, rng=0).fit(*c.data).predict(c.x),
    "BayesMixture": lambda c: sr.BayesMixture(c.model, rng=0).fit(*c.data).predict(c.x),
    "StackedLearner": lambda c: sr.StackedLearner(rng=0).fit(*c.data).predict(c.x),
}


def prepared(size):
    model, theta, n, m = study = SIZES[size]()
    x, y = model.sample(theta, n + m, rng=0)
    other = sr.GaussianMixture(len(set(y)), x.shape[1], "diag")
    em, wrong = (sr.MaximumLikelihood(one, unlabeled_weight=1) for one in (model, other))
    data = x[:n], y[:n], x[n:]
    return SimpleNamespace(
        model=model, theta=theta, n=n, m=m, study=study, x=x, data=data, em=em, wrong=wrong
    )


def stop(*_):
    raise KeyboardInterrupt


def measure(call, size):
    case, note = prepared(size), ""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, LIMIT)
    start = time.process_time()
    try:
        CALLS[call](case)
    except ValueError as error:
        note = f"; refused: {error}"
    except KeyboardInterrupt:
        pass
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    note += "; stopped" * (seconds > LIMIT - 0.1)
    return compare(f"`{call}`, {size}", seconds, note=f"{peak} MB{note}")


def run():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with context.Pool(1, maxtasksperchild=1) as pool:
        for call in CALLS:
            yield from (pool.apply(measure, (call, size)) for size in SIZES)
