import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import OwnCastelliCover, OwnGaussian
from scipy import stats

import ssl_rates as sr


@st.composite
def matrices(draw):
    """I_XY and I_X with 0 < I_X < I_XY, and a random change of parameters."""
    shares = draw(st.lists(st.floats(1e-3, 0.999), min_size=1, max_size=5))
    rng, size = np.random.default_rng(draw(st.integers(0, 2**32))), len(shares)
    root, change = (
        np.linalg.qr(rng.normal(size=(size, size)))[0] * rng.uniform(0.3, 3, size) for _ in range(2)
    )
    return root @ root.T, root * shares @ root.T, change * 10.0 ** rng.integers(-5, 6, size)


@given(matrices(), st.floats(1e-3, 1e3))
def test_constants_are_the_papers_traces_and_are_ordered(case, alpha):
    joint, marginal, _ = case
    info, size = sr.FisherInformation(joint, marginal), len(joint)
    traces = [
        np.trace(np.linalg.solve(joint + alpha * marginal, joint - marginal)),
        size - np.trace(np.linalg.solve(joint, marginal)),
        np.trace(np.linalg.solve(marginal, joint)) - size,
    ]
    constants = sr.k1(info, alpha, 0.5), sr.k2(info, 0.5), sr.k3(info, 0.5)
    np.testing.assert_allclose(constants, np.multiply(traces, 2), rtol=1e-8)
    assert 0 < constants[0] <= constants[1] <= constants[2]


@given(matrices())
def test_k1_runs_from_k2_to_k3(case):
    info = sr.FisherInformation(*case[:2])
    assert sr.k1(info, 0) == pytest.approx(sr.k2(info))
    assert 1e12 * sr.k1(info, 1e12) == pytest.approx(sr.k3(info))


@given(matrices())
def test_constants_survive_a_change_of_parameters(case):
    joint, marginal, change = case
    before = sr.FisherInformation(joint, marginal)
    after = sr.FisherInformation(change.T @ joint @ change, change.T @ marginal @ change)
    for constant in (lambda info: sr.k1(info, 3), sr.k2, sr.k3):
        assert constant(after) == pytest.approx(constant(before), rel=1e-8)


@pytest.mark.parametrize("s", np.logspace(-3, 3, 7))
def test_gaussian_constants_are_the_papers_closed_forms(s):
    info, alpha = sr.fisher_information(sr.AdditiveGaussian(), [0, s]), np.array([0.1, 1, 50])
    k1 = s / (alpha + s + 1) + (1 + 2 * s) / (2 * s + (alpha + 1) * s**2 + 1)
    np.testing.assert_allclose(sr.k1(info, alpha), k1, rtol=1e-10)
    assert sr.k2(info) == pytest.approx(1 + s / (s + 1) ** 2, rel=1e-10)
    assert sr.k3(info) == pytest.approx((s**3 + 2 * s + 1) / s**2, rel=1e-10)


def test_a_direction_that_only_labels_teach_leaves_a_floor():
    # The classes have one law, so x says nothing of their weights.
    model = sr.MixtureModel(
        lambda w, mu: {0: (w, stats.norm(mu)), 1: (1 - w, stats.norm(mu))},
        bounds={"w": (0, 1), "mu": (-5, 5)},
    )
    info = sr.fisher_information(model, [0.3, 1.0])
    assert info.spectrum.tolist() == [0, 1]
    assert sr.k3(info) == np.inf
    np.testing.assert_allclose(sr.risk_bound(info, 50, [0, 1e12, np.inf]), 0.01)
    assert sr.exchange_rate(model, [0.3, 1.0], 50, 100) == np.inf


def test_sizes_broadcast_and_do_not_wrap():
    info, big = sr.FisherInformation(4, 4 / 3), np.int64(10**12)
    assert sr.risk_bound(info, [[1], [2]], [0, 1, 2]).shape == (2, 3)
    assert sr.risk_bound(info, big, big) == pytest.approx(0.25e-12, abs=0, rel=1e-12)
    assert isinstance(sr.risk_bound(info, 1e6), float)


@pytest.mark.parametrize("n", [10.5, -1, np.nan, np.inf, "10", None])
def test_a_bad_size_is_refused(n):
    with pytest.raises(ValueError, match="n must be"):
        sr.risk_bound(sr.FisherInformation(4, 1), n)


@pytest.mark.parametrize("model", [sr.CastelliCover(), OwnCastelliCover()])
@pytest.mark.parametrize("theta", [0.5, 0.2, 0.001])
def test_castelli_covers_zero_one_risk_is_the_variance_of_theta(model, theta):
    info = sr.fisher_information(sr.CastelliCover(), theta)
    variance = 1 / (7 * info.joint.item() + 30 * info.marginal.item())
    assert sr.asymptotic_risk(model, theta, 7, 30, loss="zero_one") == pytest.approx(variance, 1e-8)


@pytest.mark.parametrize("model", [sr.AdditiveGaussian(), OwnGaussian()])
def test_squared_risk_of_the_gaussian_example_by_hand(model):
    # The conditional mean is s (x − mu) / (1 + s), and H is twice the mean square of its gradient.
    s, n, m = 2.0, 10, 40
    of_mu = (s / (1 + s)) ** 2 / (n + m / (1 + s))
    of_s = (1 + s) ** -3 / (n / (2 * s**2) + m / (2 * (1 + s) ** 2))
    assert sr.asymptotic_risk(model, [1, s], n, m, loss="squared") == pytest.approx(of_mu + of_s)


def test_exchange_rates():
    gaussian = sr.AdditiveGaussian()
    np.testing.assert_allclose(sr.exchange_rate(gaussian, [0, 1], 9, [0, np.inf]), [20 / 7, 3.5])
    assert sr.exchange_rate(gaussian, [0, 0.1], 9, 9) == pytest.approx(32.55, abs=0.005)
    assert sr.exchange_rate(sr.CastelliCover(), 0.5, 9, 70, loss="squared") == pytest.approx(3)


def test_the_exchange_rate_is_a_ratio_of_slopes():
    n, m = 10**6, 3 * 10**6
    arguments = sr.AdditiveGaussian(), [0, 0.4]
    risk = sr.asymptotic_risk(*arguments, [n, n + 1, n], [m, m, m + 1], loss="squared")
    rate = sr.exchange_rate(*arguments, n, m, loss="squared")
    assert rate == pytest.approx((risk[1] - risk[0]) / (risk[2] - risk[0]), rel=1e-5)


def test_a_loss_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="unknown loss 'hinge'"):
        sr.asymptotic_risk(sr.CastelliCover(), 0.5, 10, loss="hinge")
    with pytest.raises(ValueError, match="finite labels"):
        sr.asymptotic_risk(sr.AdditiveGaussian(), [0, 1], 10, loss="zero_one")


def test_two_boundaries_that_nearly_touch():
    model = sr.MixtureModel(
        lambda w: {0: (w, stats.norm(0.37, 0.5)), 1: (1 - w, stats.norm())}, bounds={"w": (0, 1)}
    )
    w = 0.3136
    odds = np.polynomial.Polynomial([np.log(2 * w / (1 - w)) - 2 * 0.37**2, 4 * 0.37, -1.5])
    roots = odds.roots()
    assert np.ptp(roots) < 0.1
    hessian = ((1 - w) * stats.norm.pdf(roots) / np.abs(odds.deriv()(roots))).sum() / (
        w * (1 - w)
    ) ** 2
    risk = sr.asymptotic_risk(model, w, 100, loss="zero_one")
    assert risk == pytest.approx(hessian * w * (1 - w) / 200, rel=1e-6)
