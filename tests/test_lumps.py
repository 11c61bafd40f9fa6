"""The shortcuts for many features, against plain fits and plain simulations."""

import numpy as np
import pytest
from known import assert_close
from scipy import optimize, special, stats
from test_many_features import mirrored

import ssl_rates as sr
from ssl_rates.data.faults import examine
from ssl_rates.models.lumps import Form

SIZE = 9
BOX, POSITIVE = (np.full(SIZE, -4), np.full(SIZE, 4)), (np.full(SIZE, 0.1), np.full(SIZE, 9))
FRACTION = np.zeros(SIZE), np.full(SIZE, 1.7)


def pair(first, second, **bounds):
    def laws(p, **theta):
        return {0: (1 - p, first(**theta)), 1: (p, second(**theta))}

    return sr.MixtureModel(laws, bounds={"p": (0, 1), **bounds})


MODELS = {
    "known covariance": (pair(lambda a: stats.norm(-a), lambda a: stats.norm(a), a=BOX), (1, True)),
    "far from 0": (
        pair(lambda a: stats.norm(1e5 - a), lambda a: stats.norm(1e5 + a), a=BOX),
        (1, True),
    ),
    "rates": (
        pair(lambda a: stats.expon(0, 0 * a + 2), lambda a: stats.expon(0, a), a=POSITIVE),
        (1, True),
    ),
    "unequal": (pair(lambda a: stats.norm(-a), lambda a: stats.norm(a, 1.5), a=BOX), (1, False)),
    "one unknown scale": (
        pair(lambda a, s: stats.norm(-a, s), lambda a, s: stats.norm(a, s), a=BOX, s=(0.2, 5)),
        (2, True),
    ),
    "free scales": (
        pair(lambda a: stats.norm(0 * a), lambda a: stats.norm(1, a), a=POSITIVE),
        (2, False),
    ),
    "counts": (
        pair(lambda a: stats.poisson(0 * a + 1), lambda a: stats.poisson(a), a=POSITIVE),
        (1, True),
    ),
    "votes": (
        pair(lambda a: stats.bernoulli(a / 20), lambda a: stats.bernoulli(a / 1.7), a=FRACTION),
        (1, True),
    ),
    "dispersed counts": (
        pair(lambda a: stats.nbinom(a, 0.4), lambda a: stats.nbinom(3 * a, 0.4), a=POSITIVE),
        (0, False),
    ),
    "moving shapes and scales": (
        pair(lambda a: stats.gamma(1 + a**2), lambda a: stats.gamma(4, 0, a), a=POSITIVE),
        (0, False),
    ),
    "nearly normal": (
        pair(lambda a: stats.t(1e9, -a), lambda a: stats.t(1e9, a), a=BOX),
        (0, False),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_is_the_maximum_of_the_plain_likelihood(name):
    model, form = MODELS[name]
    assert Form.of(model) == form
    theta = {"p": 0.4, "a": np.linspace(0.3, 0.8, SIZE)} | (
        {"s": 1.5} if "s" in model.bounds else {}
    )
    x, y = model.sample(theta, 400, rng=0)

    def loss(v):
        at = dict(zip(theta, [v[0], v[1 : 1 + SIZE], v[-1]], strict=False))
        method = "logpmf" if model.discrete.any() else "logpdf"
        classes = model.components(**at).values()
        table = [np.log(w) + getattr(law, method)(x).sum(1) for w, law in classes]
        return -np.choose(y, table)[:60].sum() - 0.5 * np.logaddexp(*table)[60:].sum()

    start = np.hstack(list(theta.values()))
    want = optimize.minimize(loss, start, method="SLSQP", bounds=[(v / 2, 2 * v) for v in start])
    fit = sr.MaximumLikelihood(model, unlabeled_weight=0.5, rng=0).fit(x[:60], y[:60], x[60:])
    got = np.hstack(list(fit.theta_.values()))
    assert loss(got) < want.fun + 1e-6
    np.testing.assert_allclose(got, want.x, atol=2e-3)


@np.errstate(all="ignore")
def test_scores_from_a_list_of_laws_are_the_plain_differences():
    def laws(p, a, s):
        def features(sign):
            return [stats.logistic(sign * a[..., j], s**2) for j in range(SIZE - 1)] + [
                stats.gamma(3 + sign * a[..., -1] / 2)
            ]

        return {0: (1 - p, features(-1)), 1: (p, features(1))}

    model = sr.MixtureModel(laws, bounds={"p": (0, 1), "a": BOX, "s": (0.2, 5)})
    truth = examine(model, {"p": 0.4, "a": np.linspace(0.3, 0.8, SIZE), "s": 1.2})
    assert model.separable
    x, y = (part[:50] for part in truth.pilot)
    moves = 1e-5 * np.eye(SIZE + 2)
    up, down = (model.log_joint(model.space.shift(truth.theta, s * moves), x, y) for s in (1, -1))
    np.testing.assert_allclose(truth.scores(x, y), (up - down).T / 2e-5, rtol=1e-4, atol=1e-5)


def test_a_parameter_that_overshoots_onto_its_bound_comes_back():
    model = MODELS["counts"][0]
    x, y = model.sample({"p": 0.4, "a": np.linspace(0.3, 0.8, SIZE)}, 3000, rng=0)
    x[:, 0] = 0  # so that the first rate belongs on its bound
    for seed in range(3):
        fit = sr.MaximumLikelihood(model, unlabeled_weight=1, rng=seed).fit(x[:60], y[:60], x[60:])
        # One class takes nearly every row, so its rates are about the columns' means.
        np.testing.assert_allclose(fit.theta_["a"], np.maximum(x.mean(0), 0.1), atol=0.02)


def test_counts_in_many_features_at_half_weight_against_the_sandwich():
    model, theta = MODELS["counts"][0], {"p": 0.4, "a": np.linspace(1, 2.5, SIZE)}
    learner = sr.MaximumLikelihood(model, unlabeled_weight=0.5)
    risk = sr.excess_risk(model, theta, 10**4, 2 * 10**4, learner=learner, rng=0)
    info = sr.fisher_information(model, theta)
    inverse = np.linalg.inv(info.joint + info.marginal)
    variance = inverse @ (info.joint + info.marginal / 2) @ inverse / 10**4
    want = np.vdot(info.joint - info.marginal, variance) / 2
    assert risk.asymptotic == pytest.approx(want)
    assert_close(risk, want)


def plain_risks(sets, n, m, features):
    """The 0-1 risk of EM on x ~ N(y μ, I), from raw rows."""
    x = np.random.default_rng(0).normal(np.eye(features)[0], size=(sets, n + m, features))
    total, pool = x[:, :n].sum(1), x[:, n:]
    mu = total / n
    for _ in range(40):
        mu = (total + (np.tanh(pool @ mu[..., None]).mT @ pool)[:, 0]) / (n + m)
    return special.ndtr(-mu[:, 0] / np.linalg.norm(mu, axis=1)) - special.ndtr(-1)


def simulated(how, features, n, m, **options):
    model = mirrored(features, how)
    learner = sr.MaximumLikelihood(model, unlabeled_weight=1)
    mu = np.full(features, features**-0.5)
    return sr.excess_risk(model, mu, n, m, learner=learner, loss="zero_one", **options)


@pytest.mark.parametrize("how", [None, stats.norm])
def test_the_high_dimensional_mixture_against_plain_em(how):
    risks = plain_risks(4000, 40, 100, 16)
    assert_close(simulated(how, 16, 40, 100, rng=0), risks.mean(), stats.sem(risks))


@pytest.mark.parametrize("features", [1, 5])
def test_the_exact_risk_of_a_plane_against_test_points(features):
    mix = np.eye(features) + 0.3 * np.random.default_rng(0).normal(size=(features, features))
    model = sr.GaussianMixture(2, features)
    means = 7 + np.outer([0, 2], mix[0])
    theta = {"weights": [0.3, 0.7], "means": means, "covariances": mix.T @ mix}
    options = {"learner": sr.MaximumLikelihood(model, unlabeled_weight=1), "loss": "zero_one"}
    exact = sr.excess_risk(model, theta, 60, **options, rng=0)
    direct = sr.excess_risk(model, theta, 60, **options, method="direct", replicates=600, rng=0)
    assert_close(exact, direct.estimate, direct.standard_error)


def test_the_exact_risk_of_a_plane_keeps_its_digits():
    risk = simulated(stats.norm, 12, 10**12, 0, rng=0)
    assert_close(risk, 11 * stats.norm.pdf(1) / 2e12)
