"""Classes far apart, hundreds of parameters, and boundaries that are easy to miss."""

import re

import numpy as np
import pytest
from scipy import integrate, special, stats

import ssl_rates as sr


def apart(features, gap, kind="full"):
    covariances = np.eye(features) if kind == "tied" else [np.eye(features)] * 2
    theta = {"weights": [0.5, 0.5], "means": np.outer([0, gap], np.eye(features)[0])}
    return sr.GaussianMixture(2, features, kind), theta | {"covariances": covariances}


def test_classes_far_apart():
    # From a plain sum along the line between the means, with exact moments across it.
    assert sr.asymptotic_risk(*apart(4, 10), n=1000) == pytest.approx(1.8058e-7, rel=0.003)


@pytest.mark.parametrize("gap", [2, 10, 18])
def test_a_risk_keeps_its_digits_when_the_spectrum_rounds_to_one(gap):
    model = sr.MixtureModel(
        lambda mu: {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))}, bounds={"mu": (0, 20)}
    )
    x = np.linspace(-12, 12, 24001)
    doubt = stats.norm.pdf(x, gap / 2) * special.expit(-gap * x) * 1e-3 / 2  # p(x) p (1 − p)
    assert sr.asymptotic_risk(model, gap / 2, 1) == pytest.approx(2 * x**2 @ doubt, rel=1e-6, abs=0)
    # The odds are gap · x + b, and these are the variances of the estimates of the two.
    want = (gap**2 * 2 + 4) * (x**2 @ doubt) / 2 + (4 + gap**2) * doubt.sum() / 2
    assert sr.asymptotic_risk(*apart(1, gap, "tied"), 1) == pytest.approx(want, rel=1e-4, abs=0)


@pytest.mark.slow
def test_many_categorical_features():
    q = np.random.default_rng(0).uniform(0.2, 0.8, (200, 3))
    theta = {"weights": np.ones(3) / 3, "probabilities": np.stack([q, 1 - q], -1)}
    assert sr.fisher_information(sr.NaiveBayes(3, [2] * 200), theta).error < 0.02


@pytest.mark.parametrize("closed_form", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("features", [40, 150])
def test_alike_categorical_features_against_a_sum_over_their_count(features, closed_form):
    theta = {"weights": [0.5, 0.5], "probabilities": [[[0.7, 0.3], [0.3, 0.7]]] * features}
    ones = np.arange(features + 1)
    joint = stats.binom.pmf(ones, features, [[0.3], [0.7]]) / 2
    # Tr[I_XY⁻¹ δδᵀ] for the difference δ of the two classes' scores, which is the same for any x.
    square = 4 + 2 * features * (0.3**2 + 0.7**2) / 0.21
    want = square * (joint.prod(0) / joint.sum(0)).sum()
    info = sr.fisher_information(sr.NaiveBayes(2, [2] * features), theta, closed_form=closed_form)
    assert abs(info.shortfall.sum() / want - 1) < info.error < 0.02


@pytest.mark.slow
def test_noise_does_not_spread_a_thousand_shares():
    def three(features):
        theta = {"weights": np.ones(3) / 3, "means": np.outer([0, 2, 4], np.eye(features)[0])}
        theta["covariances"] = [np.eye(features)] * 3
        return sr.fisher_information(sr.GaussianMixture(3, features, "full"), theta)

    # By symmetry, features past the third bring no new values of λ, and three have a grid.
    values, info = three(3).spectrum, three(24)
    assert np.abs(info.spectrum[:, None] - values).min(1).max() < info.error < 0.04


def mirrored(features, how):
    bounds = {"mu": (np.full(features, -4), np.full(features, 4))}

    class Mirrored(sr.Model):
        classes = (-1, 1)

        def logpdf(self, theta, x, y):
            return np.log(0.5) + stats.norm.logpdf(x, y[:, None] * theta["mu"]).sum(1)

        def draw(self, theta, size, rng):
            y = rng.choice([-1, 1], size)
            return rng.normal(y[:, None] * theta["mu"]), y

    Mirrored.bounds = bounds
    if how is None:
        return Mirrored()
    return sr.MixtureModel(lambda mu: {-1: (0.5, how(-mu)), 1: (0.5, how(mu))}, bounds=bounds)


@pytest.mark.parametrize("features", [50, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("how", [None, stats.norm, stats.multivariate_normal])
def test_the_high_dimensional_mixture(features, how):
    model, mu = mirrored(features, how), np.random.default_rng(0).normal(size=features)
    mu /= np.linalg.norm(mu)
    share = integrate.quad(lambda z: np.tanh(z) ** 2 * stats.norm.pdf(z, 1), -12, 12)[0]  # 0.5504
    want = (features - 1) * stats.norm.pdf(1) / (2 * (100 + share * 1000))
    assert sr.asymptotic_risk(model, mu, 100, 1000, loss="zero_one") == pytest.approx(want, 2e-5)
    across = stats.norm.pdf(1) * (np.eye(features) - np.outer(mu, mu))
    np.testing.assert_allclose(sr.loss_hessian(model, mu, loss="zero_one"), across, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["log", "squared", "zero_one"])
def test_a_parameter_that_is_not_affine_among_fifty_that_are(loss):
    bounds = {"mu": (np.full(50, -4), np.full(50, 4)), "s": (0.2, 5)}
    model = sr.MixtureModel(
        lambda mu, s: {k: (0.5, stats.norm(k * mu, s)) for k in (-1, 1)}, bounds=bounds
    )
    mu = np.full(50, 50**-0.5)
    got = sr.loss_hessian(model, {"mu": mu, "s": 1}, loss=loss)[:50, :50]
    want = sr.loss_hessian(mirrored(50, stats.norm), mu, loss=loss)
    assert np.trace(got) == pytest.approx(np.trace(want), rel=0.015)


def test_the_loss_hessian_gives_the_risk():
    model, theta = apart(2, 2)
    info = sr.fisher_information(model, theta)
    np.testing.assert_allclose(sr.loss_hessian(model, theta), info.joint - info.marginal, atol=1e-7)
    hessian = sr.loss_hessian(model, theta, loss="squared")
    want = np.trace(np.linalg.solve(10 * info.joint + 70 * info.marginal, hessian)) / 2
    assert sr.asymptotic_risk(model, theta, 10, 70, loss="squared") == pytest.approx(want)


def island(features, r):
    """Class 1 leads only within a ball of radius r. The Hessian, and its exact value."""
    bend = 1 / 0.5**2 - 1
    p = special.expit(features * np.log(0.5) + bend * r**2 / 2)
    laws = [stats.norm(np.zeros(features), scale) for scale in (1, 0.5)]
    model = sr.MixtureModel(lambda p: {0: (1 - p, laws[0]), 1: (p, laws[1])}, bounds={"p": (0, 1)})
    want = (1 - p) * stats.chi.pdf(r, features) / (bend * r) / (p * (1 - p)) ** 2
    return sr.loss_hessian(model, p, loss="zero_one").item(), want


def test_a_class_that_wins_only_on_a_small_island():
    got, want = island(2, 0.1)  # an eighth of the distance between stops
    assert got == pytest.approx(want, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("r", "most"), [(0.1, 0.8), (0.2, 0.2)])
def test_an_island_that_few_random_lines_meet_is_within_the_error_that_is_warned_of(r, most):
    with pytest.warns(sr.AccuracyWarning) as caught:
        got, want = island(4, r)
    error = int(re.search(r"(\d+)%", str(caught[0].message))[1]) / 100  # four standard errors
    assert abs(got / want - 1) < error < most


def test_a_boundary_that_runs_into_the_end_of_the_range():
    # The odds depend on the sum of two exponentials, which has a gamma law.
    def family(law):
        return sr.MixtureModel(lambda s: {0: (0.5, law(1)), 1: (0.5, law(s))}, bounds={"s": (1, 9)})

    both = family(lambda s: [stats.expon(scale=s)] * 2)
    total = family(lambda s: stats.gamma(2, scale=s))
    got, want = (sr.loss_hessian(model, 2, loss="zero_one") for model in (both, total))
    assert got == pytest.approx(want, rel=0.004)


def test_a_sound_density_with_heavy_linked_tails_is_not_refused():
    def model(weight):
        class Linked(sr.Model):
            bounds, classes = {"a": (0, 5)}, (0, 1)

            def logpdf(self, theta, x, y):
                law = stats.multivariate_t(np.zeros(5), df=2)
                return np.log(weight) + law.logpdf(x - np.outer(y, np.full(5, theta["a"])))

            def draw(self, theta, size, rng):
                y = rng.integers(2, size=size)
                x = stats.multivariate_t(np.zeros(5), df=2).rvs(size, rng)
                return x + theta["a"] * y[:, None], y

        return Linked()

    info = sr.fisher_information(model(0.5), 1)
    assert info.joint.item() == pytest.approx(
        5 / 2 * 7 / 9, rel=info.error
    )  # (df + d) / (df + d + 2)
    with pytest.raises(ValueError, match="integrates to"):
        sr.fisher_information(model(1.0), 1)


def test_a_formula_for_binary_features_need_not_rule_out_other_values():
    class Votes(sr.Model):
        bounds, classes = {"a": (0, 1), "b": (0, 1)}, (0, 1)

        def logpdf(self, theta, x, y):
            q = np.where(y == 1, theta["b"], theta["a"])[..., None]
            return np.log(0.5) + np.log(np.where(x == 1, q, 1 - q)).sum(-1)

        def draw(self, theta, size, rng):
            y = rng.integers(2, size=size)
            return rng.random((size, 30)) < np.where(y, theta["b"], theta["a"])[:, None], y

    def laws(a, b):  # the number of ones is sufficient
        return {0: (0.5, stats.binom(30, a)), 1: (0.5, stats.binom(30, b))}

    want = sr.fisher_information(sr.MixtureModel(laws, bounds=Votes.bounds), [0.6, 0.8])
    got = sr.fisher_information(Votes(), [0.6, 0.8])
    assert np.abs(got.spectrum - want.spectrum).max() < got.error < 0.02


def test_a_draw_that_rounds_onto_a_pole():
    """One draw in 10⁵ of beta(0.3, 0.3) is exactly 1, where the density is infinite."""

    def laws(a, b):
        first = [stats.gamma(a), stats.beta(0.3, 0.3)]
        return {0: (0.5, first), 1: (0.5, [stats.gamma(0.3), stats.beta(b, 1)])}

    got = sr.fisher_information(
        sr.MixtureModel(laws, bounds=dict.fromkeys("ab", (0, 5))), [0.5, 0.5]
    )
    exact = [special.polygamma(1, 0.5) / 2, 2]
    np.testing.assert_allclose(np.diag(got.joint), exact, rtol=2 * got.error)
