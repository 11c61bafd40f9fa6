"""Extreme but legal inputs give a finite right answer or a clear error. Warnings are errors."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known import OwnGaussian
from scipy import special, stats

import ssl_rates as sr

CC, GAUSSIAN = sr.CastelliCover(), sr.AdditiveGaussian()
LOSSES = st.sampled_from(["log", "squared", "zero_one"])


def magnitudes(low, high):
    return st.floats(low, high).map(lambda power: 10.0**power)


def sizes(high=12):
    return st.integers(0, 20) | magnitudes(0, high).map(int)


SHARES = st.floats(-20, 20).map(special.expit)
SHIFTS = st.just(0.0) | magnitudes(-3, 6) | magnitudes(-3, 6).map(np.negative)


@given(SHARES, sizes(300), sizes(300), LOSSES)
def test_first_order_risk_falls_with_either_size(theta, n, m, loss):
    n, m = float(n + 1), float(m)
    risk = sr.asymptotic_risk(CC, theta, [n, 2 * n, n], [m, m, 2 * m], loss=loss)
    assert np.isfinite(risk).all()
    assert 0 < risk[1] <= risk[0]
    assert 0 < risk[2] <= risk[0]
    info = sr.fisher_information(CC, theta)
    ratio = info.joint.item() / info.marginal.item()
    assert sr.exchange_rate(CC, theta, n, m, loss=loss) == pytest.approx(ratio)


@given(SHIFTS, magnitudes(-6, 12))
def test_gaussian_constants_at_any_scale(mu, s):
    # The smallest share is then 1e-12. The stated limit is that shares under 1e-14 count as 0.
    info = sr.fisher_information(GAUSSIAN, [mu, s])
    assert sr.k2(info) == pytest.approx(1 + s / (1 + s) ** 2)
    assert sr.k3(info) == pytest.approx(s + 2 / s + 1 / s**2, rel=1e-3)


@given(SHIFTS, magnitudes(-4, 4))
def test_a_users_model_at_any_scale(mu, s):
    info = sr.fisher_information(OwnGaussian(), [mu, s])
    np.testing.assert_allclose(
        info.spectrum, np.sort([1 / (1 + s), (s / (1 + s)) ** 2]), atol=1e-6, rtol=0
    )


@given(st.floats(-7, 7).map(special.expit), magnitudes(-1, 1.5), magnitudes(-4, 6), LOSSES)
def test_a_users_mixture_matches_the_family_at_any_separation(weight, gap, scale, loss):
    own = sr.MixtureModel(
        lambda w, a, b, s: {0: (w, stats.norm(a, s)), 1: (1 - w, stats.norm(b, s))},
        bounds={"w": (0, 1), "a": (None, None), "b": (None, None), "s": (0, None)},
    )
    theta = {"weights": [weight, 1 - weight], "means": [0, gap * scale], "covariances": scale**2}
    risk = sr.asymptotic_risk(own, [weight, 0, gap * scale, scale], 1, 3, loss=loss)
    known = sr.asymptotic_risk(sr.GaussianMixture(2, 1), theta, 1, 3, loss=loss)
    assert risk == pytest.approx(known, rel=1e-5, abs=1e-9)


@given(st.floats(-12, 12).map(special.expit), sizes(), sizes(), LOSSES)
def test_simulation_of_castelli_cover(theta, n, m, loss):
    result = sr.excess_risk(CC, theta, n, m, loss=loss, rtol=0.05, rng=0)
    assert result.converged
    assert 0 <= result.estimate < np.log(2)
    if n * theta * (1 - theta) > 1000:
        assert result.first_order_holds


@settings(max_examples=10)
@given(SHIFTS, magnitudes(-3, 3), sizes(), sizes(), st.sampled_from(["log", "squared"]))
def test_simulation_of_the_gaussian_example(mu, s, n, m, loss):
    result = sr.excess_risk(GAUSSIAN, [mu, s], n + 5, m, loss=loss, rtol=0.1, rng=0)
    assert result.converged
    assert 0 < result.estimate < np.inf
    if n > 1000:
        assert result.first_order_holds


@given(SHIFTS, magnitudes(-6, 6), st.integers(0, 30), st.integers(0, 30), st.floats(-1e3, 1e3))
def test_the_predictor_on_tiny_and_far_data(mu, s, n, m, far):
    (x, y), (pool, _) = (GAUSSIAN.sample([mu, s], size, rng=size) for size in (n, m))
    learner, test = sr.BayesMixture(GAUSSIAN).fit(x, y, pool), [mu + far * np.sqrt(1 + s)]
    assert np.isfinite([learner.predict(test), learner.logpdf(test, [0.0])]).all()


@given(
    st.lists(
        st.tuples(
            st.floats(0, 1, exclude_min=True, exclude_max=True), st.sampled_from([1, 2, None])
        ),
        max_size=30,
    )
)
def test_probabilities_sum_to_one(rows):
    x, y = [row[0] for row in rows], [row[1] for row in rows]
    proba = sr.BayesMixture(CC).fit(x, y).predict_proba([0, 1e-300, 0.5, 1])
    np.testing.assert_allclose(proba.sum(1), 1)
    assert (np.diff(proba[:, 0]) >= 0).all()


PAST_THE_LIMITS = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
import numpy as np
import ssl_rates as sr

cc, wide = sr.CastelliCover(), sr.GaussianMixture(2, 20)
theta = {"weights": [0.5, 0.5], "means": np.eye(2, 20), "covariances": np.eye(20)}
for call in (
    lambda: sr.fisher_information(sr.GaussianMixture(2, 60), {}),
    lambda: sr.fisher_information(sr.GaussianMixture(2, 10**6, "full"), {}),
    lambda: sr.fisher_information(sr.GaussianMixture(10**9, 1), {}),
    lambda: sr.fisher_information(sr.NaiveBayes(2, [10**10]), {}),
    lambda: sr.fisher_information(sr.LogisticModel(10**6), {}),
    lambda: sr.BayesMixture(wide),
    lambda: sr.excess_risk(wide, theta, 1000),
    lambda: sr.validate_theorem(wide, theta),
    lambda: sr.excess_risk(cc, 0.5, 10, 1e13),
    lambda: sr.excess_risk(cc, 0.5, 10, 1e9, method="direct"),
    lambda: sr.excess_risk(cc, 0.5, 10, replicates=1e12),
    lambda: sr.excess_risk(cc, 0.5, np.arange(10**5)[:, None], np.arange(10**5)),
    lambda: sr.asymptotic_risk(cc, 0.5, np.arange(10**5)[:, None], np.arange(10**5)),
    lambda: sr.minimax_risk(cc, 10**9),
    lambda: cc.sample(0.5, 1e12),
):
    try:
        call()
    except ValueError as error:
        assert "limit" in str(error), error
    else:
        raise AssertionError("not refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_calls_past_a_limit_are_refused_within_two_gigabytes():
    done = subprocess.run([sys.executable, "-c", PAST_THE_LIMITS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
