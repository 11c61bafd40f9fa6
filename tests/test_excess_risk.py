import numpy as np
import pandas as pd
import pytest
from known import (
    ASSOCIATION_RISKS,
    CASTELLI_COVER_RISKS,
    GAUSSIAN_PRIOR,
    GAUSSIAN_RISKS,
    OwnCastelliCover,
    OwnGaussian,
    assert_close,
    exact_log_risk,
    plus_minus,
)
from scipy import special, stats

import ssl_rates as sr

CC, GAUSSIAN = sr.CastelliCover(), sr.AdditiveGaussian()


def slow_if(condition, *values):
    return pytest.param(*values, marks=[pytest.mark.slow] * condition)


@pytest.mark.parametrize(
    ("theta", "prior", "loss", "n", "m", "risk", "error"), CASTELLI_COVER_RISKS
)
def test_castelli_cover_risks(theta, prior, loss, n, m, risk, error):
    assert_close(sr.excess_risk(CC, theta, n, m, loss=loss, prior=prior, rng=0), risk, error)


@pytest.mark.parametrize(("n", "m", "risk"), GAUSSIAN_RISKS)
def test_gaussian_risks(n, m, risk):
    assert_close(sr.excess_risk(GAUSSIAN, [0, 1], n, m, prior=GAUSSIAN_PRIOR, rng=0), risk)


def test_users_copies_of_the_papers_models():
    n, m, risk = GAUSSIAN_RISKS[-1]
    assert_close(sr.excess_risk(OwnGaussian(), [0, 1], n, m, prior=GAUSSIAN_PRIOR, rng=0), risk)
    assert_close(sr.excess_risk(OwnCastelliCover(), 0.2, 30, rng=0), exact_log_risk(0.2, 30))


@pytest.mark.parametrize("n", [10, 1000, 10**5])
def test_theta_near_its_bound(n):
    # The oracle's 100 Gauss nodes are good to 1e-6 here.
    risk = exact_log_risk(0.001, n)
    assert_close(sr.excess_risk(CC, 0.001, n, rng=0), risk, 1e-6 * risk)


@pytest.mark.parametrize("loss", ["log", "squared", "zero_one"])
def test_the_limit_of_huge_m_within_the_reported_error(loss):
    result = sr.excess_risk(CC, 0.5, 100, [10**9, 10**12], loss=loss, rng=0)
    assert_close(result, result.asymptotic)
    assert (result.standard_error < 1e-3 * result.estimate).all()


def test_castelli_and_covers_zero_one_result():
    assert_close(sr.excess_risk(CC, 0.5, 50, 10**9, loss="zero_one", rng=0), 1 / (200 + 4e9 / 3))


@pytest.mark.parametrize(
    ("theta", "n", "m", "risk"),
    [
        slow_if(False, 0.5, 200, 0, exact_log_risk(0.5, 200)),
        slow_if(True, 0.5, 5, 0, exact_log_risk(0.5, 5)),
        slow_if(True, 0.2, 20, 0, exact_log_risk(0.2, 20)),
        slow_if(True, 0.3, 10**5, 0, exact_log_risk(0.3, 10**5)),
        slow_if(True, 0.05, 3, 0, exact_log_risk(0.05, 3)),
        slow_if(True, 0.5, 2, 3, 0.04787575187377923),
    ],
)
def test_intervals_cover_and_stopping_adds_no_bias(theta, n, m, risk):
    results = [sr.excess_risk(CC, theta, n, m, rng=seed) for seed in range(1000)]
    low, high = np.transpose([result.confidence_interval() for result in results])
    assert 0.93 <= np.mean((low <= risk) & (risk <= high)) <= 0.98
    estimates = [result.estimate for result in results]
    assert abs(np.mean(estimates) - risk) < 4 * stats.sem(estimates)


@pytest.mark.parametrize(
    ("model", "theta", "n", "m", "loss"),
    [
        slow_if(False, CC, 0.3, 15, 40, "zero_one"),
        slow_if(True, GAUSSIAN, [2, 0.5], 8, 20, "squared"),
        slow_if(True, plus_minus(), 0.7, 4, 30, "log"),
    ],
)
def test_the_fast_path_agrees_with_the_direct_one(model, theta, n, m, loss):
    options = {"loss": loss, "rng": 0}
    direct = sr.excess_risk(model, theta, n, m, method="direct", replicates=500, **options)
    assert_close(
        sr.excess_risk(model, theta, n, m, **options), direct.estimate, direct.standard_error
    )


@pytest.mark.parametrize(
    ("n", "loss", "risk"),
    [slow_if((n, loss) != (20, "log"), n, loss, r) for n, loss, r in ASSOCIATION_RISKS],
)
def test_unknown_association(n, loss, risk):
    result = sr.excess_risk(plus_minus(), 1.0, n, 10**8, loss=loss, rng=0)
    assert_close(result, risk + result.asymptotic)
    assert not result.first_order_holds
    assert "which cluster is which class" in repr(result)


def association_zero_one(mu, n):
    """With the clusters known, the labels pick the wrong naming if a normal sum is negative."""
    return stats.norm.sf(mu * np.sqrt(n)) * (2 * stats.norm.cdf(mu) - 1)


@pytest.mark.parametrize("m", [0, 10**8])
def test_with_no_label_the_naming_is_a_guess(m):
    result = sr.excess_risk(plus_minus(), 1.0, 0, m, loss="zero_one", rng=0)
    assert_close(result, association_zero_one(1.0, 0), 1e-9)


@pytest.mark.parametrize(("mu", "n"), [(4.0, 1), (2.0, 5), (0.5, 150)])
def test_rare_namings_far_into_the_tail(mu, n):
    model = sr.MixtureModel(plus_minus().components, bounds={"mu": (-8, 8)})
    result = sr.excess_risk(model, mu, n, 10**9, loss="zero_one", rtol=0.04, rng=0)
    assert_close(result, association_zero_one(mu, n))


@pytest.mark.slow
@pytest.mark.parametrize("features", [2, 4])
def test_rare_namings_with_many_parameters(features):
    means = np.outer([-1, 1], np.eye(features)[0])
    theta = {"weights": [0.5, 0.5], "means": means, "covariances": np.eye(features)}
    model = sr.GaussianMixture(2, features)
    result = sr.excess_risk(model, theta, 20, 10**8, replicates=150, rng=0)
    assert_close(result, ASSOCIATION_RISKS[-2][2] + result.asymptotic)
    assert result.standard_error < 0.25 * result.estimate


def test_a_rival_that_is_no_renaming():
    # f and −f give the same law of x, and only the class weights tell them apart.
    def components(f):
        return {0: (0.5 + 0.05 * f, stats.norm(f**2)), 1: (0.5 - 0.05 * f, stats.norm(f**2))}

    model, n = sr.MixtureModel(components, bounds={"f": (-3, 3)}), 300
    k = np.arange(n + 1)
    belief = special.expit((2 * k - n) * np.log(0.6 / 0.4))
    q = 0.6 * belief + 0.4 * (1 - belief)
    risk = stats.binom.pmf(k, n, 0.6) @ (special.rel_entr(0.6, q) + special.rel_entr(0.4, 1 - q))
    assert_close(sr.excess_risk(model, 2.0, n, 10**10, rtol=0.03, rng=0), risk)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["log", "zero_one"])
def test_sampled_posteriors_against_a_conjugate_model(loss):
    # One class is known and the other has five unknown means, so at m = 0 the predictor is normal.
    class Means(sr.Model):
        classes = (0, 1)

        def __init__(self):
            self.bounds = {f"m{j}": (-np.inf, np.inf) for j in range(5)}

        def logpdf(self, theta, x, y):
            squares = sum((x[:, j] - y * theta[f"m{j}"]) ** 2 for j in range(5))
            return np.log(0.5) - 0.5 * (squares + 5 * np.log(2 * np.pi))

        def draw(self, theta, size, rng):
            y = rng.integers(2, size=size)
            return rng.normal(np.outer(y, list(theta.values()))), y

    rng, mean, count = np.random.default_rng(0), np.array([1.5, 0, 0, 0, 0]), 400_000
    rows = rng.binomial(60, 0.5, (count, 1))
    fitted, x = rng.normal(mean, rows**-0.5), rng.normal(rng.integers(2, size=(count, 1)) * mean)
    true_odds = x @ mean - mean @ mean / 2
    odds = (stats.norm.logpdf(x, fitted, np.sqrt(1 + 1 / rows)) - stats.norm.logpdf(x)).sum(1)
    p, q = special.expit([[true_odds, -true_odds], [odds, -odds]])
    regret = special.rel_entr(p, q).sum(0)
    if loss == "zero_one":
        regret = np.abs(p[0] - p[1]) * (odds * true_odds < 0)
    result = sr.excess_risk(Means(), mean, 60, loss=loss, rtol=0.03, rng=0)
    assert_close(result, regret.mean(), stats.sem(regret))


def test_the_risk_lies_under_lemma_ones_bound():
    result = sr.excess_risk(CC, 0.2, 20, loss="squared", bound=True, rng=0)
    assert abs(result.bound - 2 * exact_log_risk(0.2, 20)) < 4 * result.bound_error
    assert result.estimate < result.bound


@pytest.mark.parametrize(
    ("model", "theta", "loss"), [(CC, 0.5, "zero_one"), (GAUSSIAN, [0, 1], "squared")]
)
def test_a_bound_without_a_beta_is_refused(model, theta, loss):
    with pytest.raises(ValueError, match="no beta"):
        sr.excess_risk(model, theta, 20, loss=loss, bound=True)


def test_sizes_broadcast_and_each_has_its_own_stream():
    surface = sr.excess_risk(CC, 0.5, [[20], [40]], [0, 1e3, 1e6], rng=5)
    single = sr.excess_risk(CC, 0.5, np.int64(40), 1e3, rng=5)
    assert surface.estimate.shape == surface.confidence_interval().low.shape == (2, 3)
    assert isinstance(single.estimate, float)
    assert single.estimate == surface.estimate[1, 1]
    assert pd.DataFrame(surface)["m"].tolist() == [0, 1000, 10**6] * 2
    legend = [text.get_text() for text in surface.plot().get_legend().get_texts()]
    assert legend == ["n = 20", "n = 40", "first-order theory"]


@pytest.mark.parametrize("m", [[0, 10**3, 10**9], [0, 500, 5000], [0, 10**9]])
def test_a_size_of_zero_puts_no_kink_in_the_plot(m):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = sr.excess_risk(CC, 0.5, 100, m, rng=0).plot(figure.subplots())
    figure.draw_without_rendering()
    theory = max((line.get_xydata() for line in ax.lines), key=len)
    assert theory[[0, -1], 0].tolist() == [0, m[-1]]
    across, up = np.diff(ax.transData.transform(theory), axis=0).T
    assert np.abs(np.diff(np.degrees(np.arctan2(up, across)))).max() < 8


def test_rtol_is_met_or_the_result_says_so():
    result = sr.excess_risk(CC, 0.2, 6, 5, rtol=0.002, rng=0)
    assert 0.001 < result.standard_error / result.estimate <= 0.002
    with pytest.warns(sr.AccuracyWarning, match="short of rtol"):
        result = sr.excess_risk(CC, 0.2, 6, 5, rtol=0.002, replicates=100, rng=0)
    assert (result.converged, result.replicates) == (False, 100)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 10.5}, "whole number"),
        ({"m": 1e13}, "past the limit"),
        ({"m": 1e9, "method": "direct"}, "raw rows"),
        ({"method": "quick"}, "method must be"),
        ({"rtol": 0}, "rtol must be"),
        ({"workers": 0}, "workers must be"),
        ({"n": [1, 2], "m": [1, 2, 3]}, "do not broadcast"),
        ({"prior": stats.uniform(0.6, 0.3)}, "no density at theta"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        sr.excess_risk(CC, 0.5, **{"n": 10, **options})


def test_an_improper_posterior_is_refused():
    with pytest.raises(ValueError, match="improper"):
        sr.excess_risk(GAUSSIAN, [0, 1], 1, prior="uniform")


@pytest.mark.parametrize(("theta", "n"), [(0.05, 3), (0.15, 3), (0.001, 1), (0.002, 30)])
def test_counts_that_a_small_sample_would_not_meet(theta, n):
    risk = exact_log_risk(theta, n)
    for seed in range(8):
        assert_close(sr.excess_risk(CC, theta, n, rng=seed), risk, 1e-6 * risk)


def test_a_class_with_no_row_under_a_wide_prior():
    # The chance of no row is 2^-13, but it costs 7 nats, which is 4% of the risk.
    model = sr.MixtureModel(
        lambda a: {0: (0.5, stats.norm(a)), 1: (0.5, stats.norm())}, bounds={"a": (None, None)}
    )
    n, width, (z, weight) = 13, 1e6, special.roots_hermitenorm(60)
    k, weight = np.arange(n + 1)[:, None, None], weight / weight.sum()
    variance = 1 / (k + width**-2)
    mean = variance * (2 * k + np.sqrt(k) * z[:, None])
    risk = 0.0
    for x in (z, z + 2):
        odds = stats.norm.logpdf(x, mean, np.sqrt(1 + variance)) - stats.norm.logpdf(x)
        p, q = (special.expit([v, -v]) for v in np.broadcast_arrays(2 * x - 2, odds))
        risk += (
            stats.binom.pmf(k.ravel(), n, 0.5)
            @ (special.rel_entr(p, q).sum(0) @ weight @ weight)
            / 2
        )
    result = sr.excess_risk(model, 2.0, n, prior=stats.norm(0, width), rtol=0.005, rng=0)
    assert_close(result, risk)


def test_weights_that_are_valid_on_part_of_the_box():
    def components(p, q):
        return {0: (p, stats.norm(-2)), 1: (q, stats.norm()), 2: (1 - p - q, stats.norm(2))}

    model = sr.MixtureModel(components, bounds={"p": (0, 1), "q": (0, 1)})
    inverse = np.linalg.inv(sr.fisher_information(model, [0.2, 0.3]).joint)
    np.testing.assert_allclose(inverse, [[0.16, -0.06], [-0.06, 0.21]])  # the multinomial's
    assert sr.excess_risk(model, [0.2, 0.3], 300, 1000, rng=0).first_order_holds
