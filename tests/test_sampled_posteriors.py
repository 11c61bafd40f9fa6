"""The simulation's few draws of a posterior, and its test points, against far more of each."""

import numpy as np
import pytest
from scipy import stats

import ssl_rates as sr
from ssl_rates.data.faults import examine
from ssl_rates.losses.standard import LogLoss
from ssl_rates.simulation.engine import Engine
from ssl_rates.simulation.fits import Batched
from ssl_rates.simulation.landscape import Landscape
from ssl_rates.theory.belief import Belief
from ssl_rates.theory.population import Population

LOGISTIC = (
    sr.LogisticModel(2),
    {"mean": [0, 0], "covariance": np.eye(2), "log_odds": 0.5, "coefficients": [2, -1]},
)


def tied(features, gap):
    means = np.outer([0, gap], np.eye(features)[0])
    theta = {"weights": [0.5, 0.5], "means": means, "covariances": np.eye(features)}
    return sr.GaussianMixture(2, features), theta


@pytest.mark.parametrize(
    ("case", "n", "m", "sets"),
    [
        (LOGISTIC, 100, 1000, 1024),
        pytest.param(LOGISTIC, 30, 0, 1024, marks=pytest.mark.slow),
        pytest.param(tied(2, 2.5), 10, 100, 512, marks=pytest.mark.slow),
    ],
)
@np.errstate(all="ignore")
def test_the_doubt_covers_the_bias(case, n, m, sets):
    population = Population(examine(*case), LogLoss())
    belief = Belief(population, sr.BayesMixture(population.model))
    landscape = Landscape(belief, population.curve, np.array([n, m], float))
    engine, rng = Engine([landscape], [None], 0.01), np.random.default_rng(0)
    (data, weight), pool = engine.sampler.draw(sets, rng), engine.fitters[0].tests
    tester = pool.draw(sets, 64, rng)
    pool.draw = lambda *_: tester
    *few, many = (
        Batched(landscape, pool, 1, effort).risks(data, 0.0, rng, check=True)
        for effort in (1, 2, 4 if n == 100 else 16)
    )
    for risks in few:
        gap = weight * (risks.values - many.values)
        assert abs(gap.mean()) < (risks.doubt + many.doubt).mean() + 3 * stats.sem(gap)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["log", "zero_one"])
def test_test_points_reach_between_classes_that_are_far_apart(loss):
    model, theta = tied(4, 10)
    learner = sr.MaximumLikelihood(model)
    risk = sr.excess_risk(model, theta, 10**5, loss=loss, learner=learner, rtol=0.02, rng=0)
    assert abs(risk.estimate - risk.asymptotic) < 4 * risk.standard_error < 0.1 * risk.estimate


def mirrored(features):
    bounds = {"mu": (np.full(features, -4), np.full(features, 4))}
    laws = lambda mu: {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))}  # noqa: E731
    return sr.MixtureModel(laws, bounds=bounds), {"mu": np.eye(features)[0]}


def test_a_fit_in_many_dimensions_is_plain_ems_fixed_point():
    model, theta = mirrored(40)
    x, y = model.sample(theta, 1000, rng=0)
    mu = y[:200] @ x[:200] / 200
    for _ in range(300):
        mu = np.r_[y[:200], np.tanh(x[200:] @ mu)] @ x / 1000
    learner = sr.MaximumLikelihood(model, unlabeled_weight=1, rng=0).fit(x[:200], y[:200], x[200:])
    np.testing.assert_allclose(learner.theta_["mu"], mu, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("features", [50, 500])
def test_an_outside_learner_in_many_dimensions(features):
    class Mean:
        def fit(self, x, y, x_unlabeled):
            self.mu = y @ x

        def predict(self, x):
            return np.where(x @ self.mu > 0, 1, -1)

    # The mean of y x is normal, and a rule's error is the tail at the cosine of its angle.
    (model, theta), n = mirrored(features), 2 * features
    mu = np.random.default_rng(0).normal(theta["mu"], n**-0.5, (4000, features))
    risks = stats.norm.sf(mu[:, 0] / np.linalg.norm(mu, axis=1)) - stats.norm.sf(1)
    risk = sr.excess_risk(model, theta, n, loss="zero_one", learner=Mean(), replicates=60, rng=0)
    assert abs(risk.estimate - risks.mean()) < 4 * np.hypot(risk.standard_error, stats.sem(risks))
    assert risk.standard_error < 0.05 * risk.estimate
