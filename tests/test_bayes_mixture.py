import itertools

import numpy as np
import pytest
from known import GAUSSIAN_PRIOR, OwnCastelliCover, OwnGaussian, plus_minus
from scipy import integrate, special, stats

import ssl_rates as sr


# The values in the next two tests come from two independent quadratures, which agree to 1e-13.
@pytest.mark.parametrize("model", [sr.CastelliCover(), OwnCastelliCover()])
@pytest.mark.parametrize(
    "prior", [None, "uniform", stats.beta(1, 1), {"theta": stats.Uniform(a=0, b=1)}]
)
def test_castelli_cover_predictor(model, prior):
    learner = sr.BayesMixture(model, prior)
    learner.fit([0.9, 0.35, 0.6], [1, 2, 1], [0.15, 0.8, 0.55, 0.95])
    expected = [0.16765485727180413, 0.6444851665510063, 0.911289784359527]
    np.testing.assert_allclose(learner.predict_proba([0.1, 0.5, 0.85])[:, 0], expected, atol=1e-9)
    assert learner.log_evidence_ == pytest.approx(-1.3998525566109474, abs=1e-9)
    assert learner.predict([0.1, 0.5]).tolist() == [2, 1]


@pytest.mark.parametrize("model", [sr.AdditiveGaussian(), OwnGaussian()])
def test_gaussian_predictor(model):
    learner = sr.BayesMixture(model, GAUSSIAN_PRIOR, "squared")
    learner.fit([1.2, -0.3, 2.4], [0.5, -1.1, 0.9], [0.7, 1.9, -0.8, 3.1])
    x, y = [0.0, 1.5, 4.0], [-0.4, 0.3, 2.5]
    density = [-0.6091788427424809, -0.6063776625656975, -1.5915059841074093]
    mean = [-0.49568488186949544, 0.1876278379183111, 1.465581647850997]
    np.testing.assert_allclose(
        [learner.logpdf(x, y), learner.predict(x)], [density, mean], atol=1e-9
    )
    assert learner.log_evidence_ == pytest.approx(-17.480882216248883, abs=1e-9)


@pytest.mark.parametrize(
    ("prior", "a", "b"), [("jeffreys", 0.5, 0.5), (stats.beta(3, 0.8), 3, 0.8), (None, 1, 1)]
)
@pytest.mark.parametrize(("ones", "twos"), [(0, 0), (0, 4), (700, 1)])
def test_beta_priors_give_the_conjugate_answer(prior, a, b, ones, twos):
    learner = sr.BayesMixture(sr.CastelliCover(), prior)
    learner.fit(np.full(ones + twos, 0.5), [1] * ones + [2] * twos)
    mean = (a + ones) / (a + b + ones + twos)
    assert learner.predict_proba([0.5])[0, 0] == pytest.approx(mean, abs=2e-8)
    evidence = special.betaln(a + ones, b + twos) - special.betaln(a, b)
    assert learner.log_evidence_ == pytest.approx(evidence, abs=2e-8)


@pytest.mark.slow
def test_the_jeffreys_prior_of_a_users_model():
    learner = sr.BayesMixture(OwnCastelliCover(), "jeffreys").fit([0.5] * 3, [1, 1, 2])
    assert learner.predict_proba([0.5])[0, 0] == pytest.approx(2.5 / 4, abs=1e-7)


@pytest.mark.parametrize("prior", [stats.uniform(0.6, 0.3), stats.norm(0.9, 0.5)])
def test_a_prior_narrower_or_wider_than_the_bounds(prior):
    def moment(k):
        ends = np.clip(prior.support(), 0, 1)
        return integrate.quad(lambda t: t**k * (1 - t) ** 2 * prior.pdf(t), *ends)[0]

    learner = sr.BayesMixture(sr.CastelliCover(), prior).fit([0.5, 0.5], [2, 2])
    assert learner.predict_proba([0.5])[0, 0] == pytest.approx(moment(1) / moment(0), abs=1e-9)
    evidence = np.log(moment(0) / (prior.cdf(1) - prior.cdf(0)))
    assert learner.log_evidence_ == pytest.approx(evidence, abs=1e-9)


def test_a_million_unlabeled_rows_make_a_needle():
    model = sr.CastelliCover()
    pool, _ = model.sample(0.3, 10**6, rng=1)
    learner = sr.BayesMixture(model).fit([0.5, 0.5], [1, 2], pool)
    theta = np.linspace(0.293, 0.307, 29)  # every row, on a grid one deviation fine
    log_weight = [np.log(2 * t * pool + 2 * (1 - t) * (1 - pool)).sum() for t in theta]
    log_weight += np.log(theta * (1 - theta))
    assert max(log_weight[0], log_weight[-1]) < log_weight.max() - 20
    assert learner.predict_proba([0.5])[0, 0] == pytest.approx(
        special.softmax(log_weight) @ theta, abs=1e-10
    )
    evidence = special.logsumexp(log_weight) + np.log(theta[1] - theta[0])
    assert learner.log_evidence_ == pytest.approx(evidence, abs=1e-7)


@pytest.mark.parametrize("m", [0, 30, 20_000])
def test_both_namings_of_the_clusters_are_kept(m):
    model, x, y = plus_minus(), np.array([0.4, 0.9]), np.array([1, -1])
    pool, test = model.sample(1.0, m, rng=2)[0], np.array([0.7, -3.0, 12.0])
    learner = sr.BayesMixture(model).fit(x, y, pool)
    nodes, weights = np.polynomial.legendre.leggauss(150)
    middle, half = (2, 2) if m < 100 else (1, 0.1)
    mu, weights = np.r_[-middle + half * nodes, middle + half * nodes][:, None], np.tile(weights, 2)
    log_weight = stats.norm.logpdf(x, y * mu).sum(1, keepdims=True) - m * mu**2 / 2
    log_weight += np.log(np.cosh(mu * pool)).sum(1, keepdims=True)
    weight = weights * special.softmax(log_weight[:, 0])
    joint = np.array([weight @ stats.norm.pdf(test, sign * mu) for sign in (-1, 1)])
    np.testing.assert_allclose(learner.predict_proba(test), (joint / joint.sum(0)).T, atol=1e-7)


@pytest.mark.parametrize("width", [3, 1e6])
def test_a_class_with_no_label_may_own_no_row(width):
    model = sr.MixtureModel(
        lambda a, b: {0: (0.5, stats.norm(a)), 1: (0.5, stats.norm(b))},
        bounds={"a": (None, None), "b": (None, None)},
    )

    def log_evidence(rows):
        """Sum over the labelings of all rows but the first, whose label is 1."""
        terms = []
        for labels in itertools.product((0, 1), repeat=len(rows) - 1):
            total = len(rows) * np.log(0.5)
            for own in (rows[np.r_[1, labels] == k] for k in (0, 1)):
                squares = own @ own - own.sum() ** 2 / (len(own) + width**-2)
                total -= (
                    squares + np.log1p(len(own) * width**2) + len(own) * np.log(2 * np.pi)
                ) / 2
            terms.append(total)
        return special.logsumexp(terms)

    rows = np.array([1.2, -1.9, 0.8, -0.4, 2.1, -1.1])
    learner = sr.BayesMixture(model, dict.fromkeys("ab", stats.norm(0, width)))
    learner.fit(rows[:1], [1], rows[1:])
    assert abs(learner.log_evidence_ - log_evidence(rows)) < 1e-9 + 3 * learner.error_ < 0.05


def test_a_far_test_point_moves_the_posterior():
    # With a flat prior on mu and sigma2 all but known, y given x is normal in closed form.
    prior = {"mu": "uniform", "sigma2": stats.uniform(1 - 1e-9, 2e-9)}
    learner = sr.BayesMixture(sr.AdditiveGaussian(), prior).fit([1.0, 3.0], [0.0, 0.0])
    np.testing.assert_allclose(learner.predict([3.0, 1000.0]), np.array([1, 998]) / 2.5, 1e-3)


def test_many_parameters_against_the_conjugate_predictor():
    # Six means with known variance, labeled rows only: the predictive of each class is normal.
    class Means(sr.Model):
        classes = (0, 1)

        def __init__(self):
            self.bounds = {f"m{j}": (-np.inf, np.inf) for j in range(6)}

        def logpdf(self, theta, x, y):
            mean = [np.where(y, theta[f"m{j}"], theta[f"m{j + 3}"]) for j in range(3)]
            return np.log(0.5) + sum(stats.norm.logpdf(x[:, j], mean[j]) for j in range(3))

        def draw(self, theta, size, rng):
            y, means = rng.integers(2, size=size), np.reshape(list(theta.values()), (2, 3))
            return rng.normal(means[1 - y]), y

    x, y = Means().sample([1, 0, 0, -1, 0, 1], 16, rng=3)
    learner = sr.BayesMixture(Means()).fit(x, y)
    laws = [stats.norm(x[y == k].mean(0), np.sqrt(1 + 1 / (y == k).sum())) for k in (0, 1)]
    exact = special.softmax([law.logpdf(x).sum(1) for law in laws], 0).T
    assert learner.converged_
    assert np.abs(learner.predict_proba(x) - exact).max() < 4 * 0.25 * learner.error_


@pytest.mark.parametrize("kind", ["tied", "full"])
def test_sampled_posteriors_are_free_of_units(kind):
    model = sr.GaussianMixture(2, 2, kind)
    rng = np.random.default_rng(4)
    y = np.arange(40) % 2
    x, pool = rng.normal(y[:, None] * [2, 1]), rng.normal(rng.integers(2, size=(100, 1)) * [2, 1])
    plain, scaled = (
        sr.BayesMixture(model).fit(x * a + b, y, pool * a + b).predict_proba(pool * a + b)
        for a, b in ((1, 0), ([1e-4, 1e6], [0, 1e12]))
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("prior", "x", "y"), [("uniform", [], []), ("uniform", [1.0], [0.5]), ("jeffreys", [], [])]
)
def test_an_improper_posterior_is_refused(prior, x, y):
    with pytest.raises(ValueError, match=r"improper.*more labeled rows"):
        sr.BayesMixture(sr.AdditiveGaussian(), prior).fit(x, y)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        ("flat", "must be 'uniform'"),
        ({"sigma": "uniform"}, "prior names"),
        ({"mu": stats.poisson(1)}, "continuous"),
        ({"sigma2": stats.uniform(-2, 1)}, "no mass"),
        (stats.norm(), "mapping by name"),
    ],
)
def test_a_bad_prior_is_refused(prior, cause):
    with pytest.raises(ValueError, match=cause):
        sr.BayesMixture(sr.AdditiveGaussian(), prior)
