"""Priors of every shape, each of which integrates to 1 over the valid θ."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import ssl_rates as sr
from ssl_rates.numerics import integration

MODEL = sr.GaussianMixture(2, 1)
X, Y = np.array([0, 0.8, -0.9, 3, 0.3, 3.7]), np.array([0, 0, 0, 1, 0, 1])
NODES, WEIGHTS = special.roots_sh_legendre(400)


@pytest.mark.parametrize(
    "law",
    [
        stats.beta(2, 2),
        stats.norm(0.5, 1),
        pytest.param(stats.uniform(0.2, 0.5), marks=pytest.mark.slow),
    ],
)
def test_a_univariate_prior_for_two_shares(law):
    """With labels alone, the evidence has a factor for the shares: 1/105 if they are uniform."""
    low, high = np.clip(law.support(), 0, 1)
    mass = WEIGHTS * law.pdf(share := low + (high - low) * NODES)
    factor = mass @ (share**4 * (1 - share) ** 2) / mass.sum()
    own, flat = (sr.BayesMixture(MODEL, {"weights": k}).fit(X, Y) for k in (law, "uniform"))
    assert own.log_evidence_ - flat.log_evidence_ == pytest.approx(np.log(105 * factor), abs=0.05)


def test_a_prior_cut_by_the_weights_still_integrates_to_one():
    """The shares are uniform on the simplex, so the labels have the chance 2! 2! / 6!."""
    model = sr.MixtureModel(
        lambda p, q: {0: (p, stats.norm()), 1: (q, stats.norm(2)), 2: (1 - p - q, stats.norm(4))},
        bounds={"p": (0, 1), "q": (0, 1)},
    )
    x, y = np.array([0.1, 2.2, 3.9, 0.4]), np.array([0, 1, 2, 0])
    want = np.log(4 / 720) + stats.norm.logpdf(x, 2 * y).sum()
    assert sr.BayesMixture(model).fit(x, y).log_evidence_ == pytest.approx(want, abs=0.01)


@pytest.mark.parametrize("center", [-40, 50])
def test_a_prior_whose_far_tail_covers_the_bounds(center):
    """One label of each class, at x = 1/2, has the likelihood θ (1 − θ)."""
    mass = special.softmax(stats.norm.logpdf(NODES, center), 0) * WEIGHTS
    likely = mass * NODES * (1 - NODES) / mass.sum()
    fit = sr.BayesMixture(sr.CastelliCover(), stats.norm(center)).fit([0.5, 0.5], [1, 2])
    assert fit.log_evidence_ == pytest.approx(np.log(likely.sum()))
    assert fit.predict_proba([0.5])[0, 0] == pytest.approx(likely @ NODES / likely.sum())


@pytest.mark.parametrize(
    "prior",
    [
        {"means": stats.norm([[0], [3]], 0.01), "covariances": stats.invgamma(1.5, scale=0.5)},
        pytest.param(
            {
                "means": stats.multivariate_normal([0, 3], 1e-4),
                "covariances": stats.invwishart(3, 1),
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_priors_for_array_parameters(prior):
    """With the means pinned, the variance is conjugate and each class predicts by a Student t."""
    scale = np.sqrt((1 + np.square(X - 3 * Y).sum()) / 9)
    want = np.array([5, 3]) * stats.t.pdf(2, 9, [0, 3], scale)
    proba = sr.BayesMixture(MODEL, prior).fit(X, Y).predict_proba([2.0])
    assert proba[0] == pytest.approx(want / want.sum(), abs=0.01)


@pytest.mark.parametrize(
    "prior",
    [
        {"means": stats.norm([0, 2])},
        {"means": stats.beta([1, 2, 3], 1)},
        {"weights": stats.norm([0, 2])},
    ],
)
def test_a_prior_of_another_shape_is_refused(prior):
    with pytest.raises(ValueError, match="does not fit its shape"):
        sr.BayesMixture(MODEL, prior)


def test_an_unbounded_parameter_that_the_data_may_leave_open_needs_a_prior():
    """Uniform priors of half-width 4 to 20 give risks of 0.02 to 0.04, on raw rows."""
    model = sr.MixtureModel(
        lambda a, b: {0: (0.9, stats.norm(a)), 1: (0.1, stats.norm(b))},
        bounds={"a": (-np.inf, np.inf), "b": (-np.inf, np.inf)},
    )
    with pytest.raises(ValueError, match="finite bounds or a prior"):
        sr.excess_risk(model, [0, 2], 20, rng=0)
    prior = dict.fromkeys("ab", stats.uniform(-8, 16))
    assert 0.02 < sr.excess_risk(model, [0, 2], 20, prior=prior, rtol=0.05, rng=0).estimate < 0.04


def test_merging_past_the_limit_of_memory_leaves_the_weights_even(monkeypatch):
    monkeypatch.setattr(integration, "MAX_NUMBERS", 2**13)
    rng = np.random.default_rng(0)

    def draws():
        u = rng.normal(size=(8, 512, 1))
        return integration._pooled([integration.Points(own, np.zeros(512)) for own in u])

    total = draws()
    for count in range(2, 40):
        total = integration.merged(total, draws(), 1 / count, rng)
    assert len(total.points.u) < 1.1 * 2**13
    assert total.points.log_weight.max() - total.points.log_total < np.log(2 / 2**13)
    assert total.points.log_total == pytest.approx(np.log(512), abs=4 * 2**-6.5 * 2)


@pytest.mark.slow
def test_a_posterior_with_many_parameters():
    """Naive Bayes on labeled rows is a product of Dirichlet laws."""
    rng, y = np.random.default_rng(0), np.arange(12) % 2
    x = (y[:, None] + rng.integers(4, size=(12, 10)) * (rng.random((12, 10)) < 0.6)) % 4
    counts = np.array([(x[y == k, :, None] == np.arange(4)).sum(0) for k in (0, 1)])
    exact = ((counts[:, np.arange(10), x] + 1) / 10).prod(-1).T
    evidence = special.betaln(7, 7) + special.gammaln(counts + 1).sum()
    evidence += 20 * (special.gammaln(4) - special.gammaln(10))
    fit = sr.BayesMixture(sr.NaiveBayes(2, [4] * 10)).fit(x, y)
    assert fit.predict_proba(x) == pytest.approx(exact / exact.sum(1, keepdims=True), abs=0.01)
    assert fit.log_evidence_ == pytest.approx(evidence, abs=0.05)


def test_the_jeffreys_prior_on_the_weights_alone_is_a_beta_law():
    model, theta = (
        sr.GaussianMixture(2, 1),
        {"weights": [0.3, 0.7], "means": [0, 3], "covariances": 1},
    )
    x, y = model.sample(theta, 30, rng=0)
    named, given = (
        sr.BayesMixture(model, {"weights": law}).fit(x, y)
        for law in ("jeffreys", stats.beta(0.5, 0.5))
    )
    assert named.log_evidence_ == pytest.approx(given.log_evidence_, abs=0.05)


def naive_bayes_sum(classes, x, y, pool):
    """The log evidence of binary features, summed over every way to label the `pool`."""
    rows, total = np.vstack([x, pool]), 0.0
    ways = np.array([[*y, *way] for way in product(range(classes), repeat=len(pool))])
    for member in (1.0 * (ways == k) for k in range(classes)):
        size, ones = member.sum(1), member @ rows
        total += special.gammaln(1 + size) + special.betaln(1 + ones, 1 + size[:, None] - ones).sum(
            1
        )
    return (
        special.logsumexp(total) + special.gammaln(classes) - special.gammaln(classes + len(rows))
    )


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "features", "m"), [(2, 10, 12), (3, 8, 9)])
def test_a_posterior_with_one_label_a_class_and_a_dozen_unlabeled_rows(classes, features, m):
    rng, y = np.random.default_rng(0), np.arange(classes)
    chances = rng.uniform(0.05, 0.95, (classes, features))
    rows = 1 * (
        rng.random((classes + m + 8, features)) < np.resize(chances, (classes + m + 8, features))
    )
    x, pool, test = np.split(rows, [classes, classes + m])
    fit = sr.BayesMixture(sr.NaiveBayes(classes, [2] * features)).fit(x, y, pool)
    exact = [[naive_bayes_sum(classes, [*x, row], [*y, k], pool) for k in y] for row in test]
    assert fit.predict_proba(test) == pytest.approx(special.softmax(exact, 1), abs=0.01)
    assert fit.log_evidence_ == pytest.approx(naive_bayes_sum(classes, x, y, pool), abs=0.05)
