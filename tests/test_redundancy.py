import numpy as np
import pytest
from known import GAUSSIAN_PRIOR, GAUSSIAN_RISKS, assert_close, plus_minus
from scipy import special, stats

import ssl_rates as sr

CC = sr.CastelliCover()


@pytest.mark.parametrize(("theta", "prior", "a"), [(0.5, None, 1), (0.2, "jeffreys", 0.5)])
@pytest.mark.parametrize("n", [0, 10, 100, 1000])
def test_redundancy_against_the_exact_sum(theta, prior, a, n):
    k = np.arange(n + 1)
    log_mixture = special.betaln(k + a, n - k + a) - special.betaln(a, a)
    log_truth = k * np.log(theta) + (n - k) * np.log1p(-theta)
    exact = stats.binom.pmf(k, n, theta) @ (log_truth - log_mixture)
    assert_close(sr.redundancy(CC, theta, n, prior=prior, rng=0), exact)


def test_the_expansion_is_lemma_fours():
    result = sr.redundancy(CC, 0.5, 100, [0, 10**9], rng=0)
    expansion = np.log((400 + np.array([0, 4e9 / 3])) / (2 * np.pi * np.e)) / 2
    np.testing.assert_allclose(result.asymptotic, expansion)
    assert abs(result.estimate[1] - expansion[1]) < 4 * result.standard_error[1]


def test_log_risk_is_a_difference_of_redundancies():
    n, m, risk = GAUSSIAN_RISKS[2]
    options = {"prior": GAUSSIAN_PRIOR, "rtol": 5e-4, "rng": 0}
    both = sr.redundancy(sr.AdditiveGaussian(), [0, 1], [n + 1, n], [m, m + 1], **options)
    assert abs(both.estimate[0] - both.estimate[1] - risk) < 4 * np.hypot(*both.standard_error)

    both = sr.redundancy(CC, 0.3, [21, 20], [50, 51], rtol=1e-4, rng=0)
    difference, error = both.estimate[0] - both.estimate[1], np.hypot(*both.standard_error)
    assert error < 0.04 * difference
    assert_close(sr.excess_risk(CC, 0.3, 20, 50, rng=0), difference, error)


def test_the_direct_method_agrees():
    direct = sr.redundancy(CC, 0.3, 20, 60, method="direct", replicates=300, rng=0)
    assert_close(sr.redundancy(CC, 0.3, 20, 60, rng=0), direct.estimate, direct.standard_error)


def test_two_namings_save_one_bit():
    result = sr.redundancy(plus_minus(), 1.0, 0, 10**8, rng=0)
    assert_close(result, result.asymptotic - np.log(2))


@pytest.mark.parametrize("prior", ["uniform", "jeffreys"])
def test_an_improper_prior_is_refused(prior):
    with pytest.raises(ValueError, match="improper"):
        sr.redundancy(sr.AdditiveGaussian(), [0, 1], 10, prior=prior)
