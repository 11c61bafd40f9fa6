"""Simulation where a rule's nodes or a tilt could mislead: kinks, heavy tails and far maxima."""

import numpy as np
import pytest
from known import assert_close
from scipy import optimize, special, stats

import ssl_rates as sr
from ssl_rates.simulation import resolution


def pair(law, low=-6, high=8):
    return sr.MixtureModel(
        lambda a, b: {0: (0.5, law(a)), 1: (0.5, law(b))},
        bounds={"a": (low, high), "b": (low, high)},
    )


def plain(model):
    return sr.MaximumLikelihood(model, unlabeled_weight=1)


def regrets(x, width, true, fitted):
    """The excess log loss on a grid, from each class's log density with the rules in front."""
    true, fitted = np.array(true), np.array(fitted)
    gap = special.log_softmax(true, 0)[:, None] - special.log_softmax(fitted, 0)
    return (width / 2 * np.exp(true)[:, None] * gap).sum((0, 2))


@pytest.mark.parametrize("n", [20_000, pytest.param(10**9, marks=pytest.mark.slow)])
def test_a_true_model_with_a_kink(n):
    # The fit of each Laplace class is its median, whose uniform value has a Beta law.
    rng, model = np.random.default_rng(0), pair(stats.laplace)
    a, b = stats.laplace.ppf(rng.beta(n / 4, n / 4, (2, 2000, 1)))
    x, width = np.linspace(-12, 14, 2601, retstep=True)
    density = stats.laplace.logpdf
    risks = regrets(x, width, [density(x), density(x, 2)], [density(x, a), density(x, 2 + b)])
    risk = sr.excess_risk(model, [0, 2], n, learner=plain(model), rtol=0.02, rng=0)
    assert_close(risk, risks.mean(), stats.sem(risks))


@pytest.mark.slow
def test_a_wrong_model_with_a_kink():
    x, width = np.linspace(-7, 9, 16001, retstep=True)
    true = [stats.norm.logpdf(x), stats.norm.logpdf(x, 2)]

    def fitted(a):
        return np.array([[stats.laplace.logpdf(x, a)], [stats.laplace.logpdf(x, 2 - a)]])

    def misfit(a):
        table = fitted(a)[:, 0]
        return -np.vdot(np.exp(true), 3 * table + 10 * special.logsumexp(table, 0))

    limit = optimize.minimize_scalar(misfit, bounds=(-1, 0.9)).x
    (floor,), learner = regrets(x, width, true, fitted(limit)), plain(pair(stats.laplace))
    study = pair(stats.norm), [0, 2], 30_000, 100_000
    assert sr.risk_terms(*study, learner=learner).floor == pytest.approx(floor, rel=0.002)
    assert_close(sr.excess_risk(*study, learner=learner, rng=0), floor, 0.001 * floor)


def test_a_limit_that_is_sharper_at_another_ratio():
    x = np.geomspace(1e-8, 100, 2000)
    mass = np.array([stats.expon.pdf(x), stats.expon.pdf(x, scale=2)]) * x
    mass, shares, means, variance = mass / mass.sum(), np.array([0.9, 0.1]), np.array([1, 5]), 1
    for _ in range(1000):  # plain EM, with a hundred unlabeled examples to a label
        table = np.log(shares)[:, None] - (x - means[:, None]) ** 2 / variance / 2
        counts = (mass + 100 * mass.sum(0) * special.softmax(table, 0)) / 101
        shares, means = counts.sum(1), counts @ x / counts.sum(1)
        variance = np.vdot(counts, (x - means[:, None]) ** 2)
    floor = np.vdot(mass, np.log(mass / mass.sum(0)) - special.log_softmax(table, 0))
    truth, learner = pair(lambda scale: stats.expon(scale=scale), 0, 9), sr.GaussianMixture(2, 1)
    terms = sr.risk_terms(truth, [1, 2], 10, 1000, learner=plain(learner))
    assert terms.floor == pytest.approx(floor, rel=1e-4)


def test_a_truth_with_heavier_tails_than_the_learner():
    # With labels alone each normal mean is that of its class's rows.
    rng, n = np.random.default_rng(0), 400
    a, b = rng.standard_t(5, (2, 2000, n // 2)).mean(2, keepdims=True)
    x, width = np.linspace(-60, 60, 1201, retstep=True)
    true = [stats.t.logpdf(x, 5), stats.t.logpdf(x, 5, 2.5)]
    risks = regrets(x, width, true, [-((x - a) ** 2) / 2, -((x - 2.5 - b) ** 2) / 2])
    truth = pair(lambda loc: stats.t(5, loc))
    risk = sr.excess_risk(truth, [0, 2.5], n, learner=plain(pair(stats.norm)), rng=0)
    assert_close(risk, risks.mean(), stats.sem(risks))
    assert not risk.notes


class Wave(sr.Model):
    bounds = {"c": (0, 9)}

    def logpdf(self, theta, x, y):
        return stats.norm.logpdf(x) + stats.norm.logpdf(y, np.sin(theta["c"] * x), 0.3)

    def draw(self, theta, size, rng):
        x = rng.normal(size=size)
        return x, rng.normal(np.sin(theta["c"] * x), 0.3)


@pytest.mark.slow
def test_a_rare_set_has_its_maximum_far_away():
    rng, grid, found = np.random.default_rng(0), np.linspace(0, 9, 601), []
    for _ in range(60):
        x, y = (part.reshape(1000, 10, 1) for part in Wave().draw({"c": 3}, 10_000, rng))
        found.append(grid[np.square(y - np.sin(grid * x)).sum(1).argmin(1)])
    # E sin(aX) sin(bX) is half of exp(−(a − b)² / 2) − exp(−(a + b)² / 2).
    c = np.concatenate(found)
    risks = 1 - np.exp(-2 * c**2) / 2 - np.exp(-((c - 3) ** 2) / 2) + np.exp(-((c + 3) ** 2) / 2)
    risk = sr.excess_risk(Wave(), 3, 10, loss="squared", learner=plain(Wave()), rtol=0.02, rng=0)
    assert_close(risk, risks.mean(), stats.sem(risks))


def test_the_error_rate_of_a_fit_to_counts():
    model, rng, x = pair(stats.poisson, 0, 20), np.random.default_rng(0), np.arange(40)
    sizes = rng.binomial(30, 0.5, (20_000, 1))
    a, b = rng.poisson(2 * sizes) / sizes, rng.poisson(6 * (30 - sizes)) / (30 - sizes)
    gap = (stats.poisson.pmf(x, 6) - stats.poisson.pmf(x, 2)) / 2
    risks = ((x * np.log(b / a) > b - a) != (gap > 0)) @ np.abs(gap)
    options = {"loss": "zero_one", "learner": plain(model), "rtol": 0.05, "rng": 0}
    assert_close(sr.excess_risk(model, [2, 6], 30, **options), risks.mean(), stats.sem(risks))


def test_lines_cover_every_face_between_three_classes():
    theta = {"weights": np.ones(3) / 3, "means": 2.5 * np.eye(3, 5, -1), "covariances": np.eye(5)}
    model = sr.GaussianMixture(3, 5)
    risk = sr.excess_risk(
        model, theta, 2000, loss="zero_one", learner=plain(model), rtol=0.05, rng=0
    )
    assert risk.numerical_error < 0.01 * risk.estimate


@pytest.mark.slow
@pytest.mark.parametrize("learner", [plain, sr.BayesMixture])
def test_fewer_cells_give_the_risk_of_all(learner, monkeypatch):
    model, sizes = pair(lambda loc: [stats.t(4, loc)] * 4), []

    def counted(source, *others, thinned=resolution.thinned):
        sizes.append((len(source.cells.x), len((source := thinned(source, *others)).cells.x)))
        return source

    def simulate():
        return sr.excess_risk(model, [0, 1], 60, 10**5, learner=learner(model), rtol=0.03, rng=0)

    monkeypatch.setattr(resolution, "thinned", counted)
    few = simulate()
    assert 10 * sizes[1][1] < sizes[1][0]
    monkeypatch.setattr(resolution, "thinned", lambda source, *_: source)
    assert_close(few, (every := simulate()).estimate, every.standard_error)


def test_a_density_whose_mass_lies_very_near_zero():
    # A class's shape has the information ψ′(shape) in each of its examples.
    info = sr.fisher_information(pair(stats.gamma, 0, 5), [0.03, 0.5])
    np.testing.assert_allclose(np.diag(info.joint), special.polygamma(1, [0.03, 0.5]) / 2, 1e-4)


@pytest.mark.slow
def test_a_search_keeps_many_distinct_counts_whole():
    model = pair(stats.geom, 0, 1)
    x, y = model.sample([1e-4, 3e-5], 20_000, rng=0)
    theta = plain(model).fit(x, y).theta_
    assert [theta["a"], theta["b"]] == pytest.approx([1 / x[y == k].mean() for k in (0, 1)], 1e-4)


def test_the_limit_of_a_fit_to_heavy_tails_in_two_features():
    truth, learner = pair(lambda loc: [stats.t(4.5, loc)] * 2), plain(sr.GaussianMixture(2, 2))
    limit = sr.risk_terms(truth, [0, 2], 10**8, learner=learner).theta
    np.testing.assert_allclose(limit["covariances"], 4.5 / 2.5 * np.eye(2), atol=1e-3)


def test_a_class_too_rare_for_the_pilot_is_not_refused():
    def laws(p, a):
        rare = [stats.norm(a), stats.t(5, 1)]
        return {0: (1 - p, [stats.norm(), stats.t(5)]), 1: (p, rare)}

    model = sr.MixtureModel(laws, bounds={"p": (0, 1), "a": (-9, 9)})
    assert sr.fisher_information(model, [1e-5, 3]).joint[0, 0] == pytest.approx(1e5, rel=0.01)


def shifted(features):
    def laws(p, a, b):
        return {0: (1 - p, [stats.norm(b)] * features), 1: (p, [stats.norm(a)] * features)}

    return sr.MixtureModel(laws, bounds={"p": (0, 1), "a": (-5, 5), "b": (-5, 5)})


def test_random_cells_keep_a_slight_curvature():
    """The mean of the four features is sufficient, so one feature at twice the gap is the same."""
    learner = sr.MaximumLikelihood(model := shifted(4), unlabeled_weight=1)
    risk = sr.excess_risk(model, [0.3, 0.1, 0], 10**5, 10**12, learner=learner, rng=0)
    theory = sr.asymptotic_risk(shifted(1), [0.3, 0.2, 0], 10**5, 10**12)
    assert abs(risk.estimate - theory) < 4 * risk.standard_error < 0.04 * theory


@pytest.mark.slow
def test_random_cells_give_no_floor_to_a_model_that_contains_the_truth():
    learner = sr.MaximumLikelihood(wide := sr.GaussianMixture(2, 4, "diag"), unlabeled_weight=1)
    risk = sr.excess_risk(shifted(4), [0.5, 1, 0], 10**8, 10**9, learner=learner, rng=0)
    same = {"weights": [0.5, 0.5], "means": [[0] * 4, [1] * 4], "covariances": np.ones((2, 4))}
    theory = sr.asymptotic_risk(wide, same, 10**8, 10**9)
    assert abs(risk.estimate - theory) < 4 * risk.standard_error < 0.05 * theory
