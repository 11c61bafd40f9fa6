"""Evidence for docs/corrections.md, by exact sums that avoid the library where they can."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import betaln, rel_entr

import ssl_rates as sr

ROOT = Path(__file__).parents[1]


def gaussian_risk(variance, n, m):
    joint = np.array([1, 0.5 / variance**2])
    marginal = np.array([1 / (1 + variance), 0.5 / (1 + variance) ** 2])
    return ((joint - marginal) / (n * joint + m * marginal)).sum() / 2


def test_a_prior_at_the_truth_has_no_excess_risk():
    sharp = stats.beta(3e4, 7e4)
    assert sr.excess_risk(sr.CastelliCover(), 0.3, 5, prior=sharp, rng=0).estimate < 1e-8


def test_beta_divides_both_traces_and_the_informations_add():
    info = sr.FisherInformation(4, 4 / 3)
    assert sr.k1(info, 0, beta=0.5) == pytest.approx(2 * (1 - 1 / 3))
    assert sr.risk_bound(info, 1, 3) == pytest.approx((4 - 4 / 3) / (4 + 3 * 4 / 3) / 2)


def test_theorem_1_is_no_bound_at_finite_sizes():
    model = sr.CastelliCover()
    risk = sr.excess_risk(model, 0.2, 10, 50, prior="jeffreys", rng=0)
    leading = sr.risk_bound(sr.fisher_information(model, 0.2), 10, 50)
    assert leading == pytest.approx(0.01521, abs=5e-6)
    assert risk.estimate - 4 * risk.standard_error > leading


def test_lemma_2_fails_with_log_a():
    p, q = np.array([0.75, 0.25]), np.array([[5, 3], [3, 5]]) / 8  # Q after each first label
    excess, information = p @ (0.75 - p[q.argmax(1)]), p @ rel_entr(p, q).sum(1)
    assert (excess, round(information / np.log(3), 4)) == (0.125, 0.0903)
    assert excess < information / sr.massart_beta(3)


@pytest.mark.parametrize("theta", [0.5, 0.2])
def test_lemma_4_has_a_remainder_of_order_one_over_n(theta):
    n, k, variance = 4000, np.arange(4001), theta * (1 - theta)
    ratio = k * np.log(theta) + (n - k) * np.log1p(-theta) - betaln(k + 1, n - k + 1)
    remainder = stats.binom.pmf(k, n, theta) @ ratio - np.log(n / variance / (2 * np.pi * np.e)) / 2
    assert n * remainder == pytest.approx(2 / 3 + 1 / (12 * variance), rel=1e-3)


def test_zero_one_risk_of_castelli_cover_is_a_squared_error():
    theta, mean = 0.3, 0.45  # the rule says class 1 where mean · x > (1 − mean)(1 − x)

    def gap(x):
        return abs(2 * theta * x - 2 * (1 - theta) * (1 - x))

    assert gap(1 - theta) == pytest.approx(0, abs=1e-15)
    assert integrate.quad(gap, 1 - mean, 1 - theta)[0] == pytest.approx((mean - theta) ** 2)


def test_the_gaussian_conclusion_holds_without_condition_4():
    assert sr.check_conditions(sr.AdditiveGaussian(), [0, 1])[4].holds is False
    risk = sr.excess_risk(sr.AdditiveGaussian(), [0, 1], 400, 4000, rng=0)
    # The next order is about 1/n of the first.
    assert abs(risk.estimate - gaussian_risk(1, 400, 4000)) < 4 * risk.standard_error + (
        risk.estimate / 400
    )


@pytest.mark.parametrize(("variance", "m", "rate"), [(1, 0, 2.857), (1, 1e9, 3.5), (0.1, 1, 32.55)])
def test_gaussian_exchange_rates(variance, m, rate):
    slopes = gaussian_risk(variance, 1 + 1e-20j, m), gaussian_risk(variance, 1, m + 1e-20j)
    assert slopes[0].imag / slopes[1].imag == pytest.approx(rate, rel=2e-4)
    assert sr.exchange_rate(sr.AdditiveGaussian(), [0, variance], 1, m) == pytest.approx(rate, 2e-4)


@pytest.mark.parametrize("page", ["paper.md", "corrections.md"])
def test_the_pages_name_things_that_exist(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    named = re.findall(r"`(test_\w+\.py)(?:::(\w+))?`", text)
    assert named
    for file, test in named:
        source = (ROOT / "tests" / file).read_text(encoding="utf-8")
        assert not test or f"def {test}(" in source
    assert all(hasattr(sr, name) for name in re.findall(r"`sr\.(\w+)", text))
