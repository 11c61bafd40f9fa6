import numpy as np
import pandas as pd
import pytest
from known import OwnCastelliCover, OwnGaussian
from scipy import integrate, signal, stats

import ssl_rates as sr


@pytest.mark.parametrize("closed_form", [True, False])
def test_castelli_cover_has_the_papers_information(closed_form):
    info = sr.fisher_information(sr.CastelliCover(), 0.5, closed_form=closed_form)
    np.testing.assert_allclose([info.joint, info.marginal], [[[4]], [[4 / 3]]], rtol=1e-10)


@pytest.mark.parametrize("theta", [1e-6, 0.001, 0.2, 0.43, 0.93, 0.999])
@pytest.mark.parametrize(
    "model",
    [sr.CastelliCover(), sr.CastelliCover(stats.beta(2, 1), stats.beta(1, 2)), OwnCastelliCover()],
)
def test_numerical_information_matches_castelli_covers_closed_form(model, theta):
    exact = sr.fisher_information(sr.CastelliCover(), theta)
    info = sr.fisher_information(model, theta, closed_form=False)
    np.testing.assert_allclose([info.joint, info.marginal], [exact.joint, exact.marginal], 1e-8)


@pytest.mark.parametrize("variance", [1e-3, 0.1, 1.0, 30.0, 1e3])
@pytest.mark.parametrize(
    ("model", "closed_form"),
    [(sr.AdditiveGaussian(), True), (sr.AdditiveGaussian(), False), (OwnGaussian(), False)],
)
def test_gaussian_example_has_the_papers_matrices(model, closed_form, variance):
    info = sr.fisher_information(model, [-3.7, variance], closed_form=closed_form)
    joint, marginal = [1, 0.5 / variance**2], [1 / (1 + variance), 0.5 / (1 + variance) ** 2]
    for matrix, diagonal in ((info.joint, joint), (info.marginal, marginal)):
        np.testing.assert_allclose(
            matrix / np.sqrt(np.outer(diagonal, diagonal)), np.eye(2), atol=1e-8
        )


@pytest.mark.parametrize(
    ("f1", "f2", "points"),
    [
        (stats.norm(0, 1), stats.Normal(mu=1, sigma=2), [-30, 0, 30]),
        (stats.cauchy(), stats.laplace(1), [-np.inf, 1, np.inf]),
        (stats.beta(0.7, 2), stats.uniform(0.5, 1), [0, 0.5, 1, 1.5]),
        (stats.pareto(1), stats.lognorm(1), [0, 1, np.inf]),
        (stats.norm(1e6, 1e-2), stats.norm(1e6 + 0.01, 1e-2), [1e6 - 0.1, 1e6 + 0.1]),
    ],
)
def test_any_two_densities_against_adaptive_quadrature(f1, f2, points):
    def integrand(x):
        return (f1.pdf(x) - f2.pdf(x)) ** 2 / (0.3 * f1.pdf(x) + 0.7 * f2.pdf(x))

    exact = sum(integrate.quad(integrand, *ends)[0] for ends in zip(points, points[1:]))  # noqa: B905, RUF007
    info = sr.fisher_information(sr.CastelliCover(f1, f2), 0.3)
    assert info.marginal.item() == pytest.approx(exact, rel=1e-7)


def test_discrete_laws_of_both_kinds_against_a_sum():
    f1, f2 = stats.poisson(3), stats.Binomial(n=10, p=0.5)
    a, b = f1.pmf(np.arange(60)), f2.pmf(np.arange(60))
    info = sr.fisher_information(sr.CastelliCover(f1, f2), 0.3)
    assert info.marginal.item() == pytest.approx(((a - b) ** 2 / (0.3 * a + 0.7 * b)).sum(), 1e-10)


def test_the_reported_error_covers_a_kinked_density():
    model = sr.MixtureModel(
        lambda a: {0: (0.5, stats.laplace(a)), 1: (0.5, stats.laplace(-a))}, bounds={"a": (0, 9)}
    )
    info = sr.fisher_information(model, 1.0)
    assert abs(info.joint.item() - 1) < info.error < 1e-4


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1e6, 0), (1, 1e6)])
def test_the_spectrum_is_free_of_units(scale, shift):
    model = sr.MixtureModel(
        lambda w, a, b, s: {0: (w, stats.norm(a, s)), 1: (1 - w, stats.norm(b, s))},
        bounds={"w": (0, 1), "a": (None, None), "b": (None, None), "s": (0, None)},
    )
    info = sr.fisher_information(model, [0.5, shift, shift + 2 * scale, scale])
    # Two normal classes 2 apart, from the closed form for normal discrimination.
    np.testing.assert_allclose(info.spectrum, [0.10080098159, 0.20173501719, 1, 1], atol=1e-8)


@pytest.mark.parametrize(
    "law",
    [
        lambda mean: stats.multivariate_normal([mean, 0]),
        lambda mean: stats.norm([mean, 0]),
        lambda mean: [stats.norm(mean), stats.Normal()],
    ],
)
def test_a_feature_that_says_nothing_changes_nothing(law):
    def model(make):
        return sr.MixtureModel(
            lambda a: {0: (0.3, make(a)), 1: (0.7, make(-a))}, bounds={"a": (-4, 4)}
        )

    one, two = (sr.fisher_information(model(make), 0.8) for make in (stats.norm, law))
    np.testing.assert_allclose(two.spectrum, one.spectrum, atol=1e-8)


def test_directions_solve_the_eigenproblem_by_name():
    joint, marginal = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([[0.3, 0.1], [0.1, 0.6]])
    info = sr.FisherInformation(joint, marginal, names=["<b>x</b>", "b"])
    vectors = np.array([info.directions["<b>x</b>"], info.directions["b"]])
    np.testing.assert_allclose(marginal @ vectors, joint @ vectors * info.spectrum)
    assert "&lt;b&gt;x" in info._repr_html_()
    assert pd.DataFrame(info)["spectrum"].tolist() == info.spectrum.tolist()


@pytest.mark.parametrize(
    ("joint", "marginal", "cause"),
    [
        ([[1, 0.5], [0.2, 1]], np.eye(2) / 4, "symmetric"),
        (4 / 3, 4, "exceeds joint"),
        (1, -0.1, "semidefinite"),
        (np.ones((2, 2)), np.zeros((2, 2)), "not positive definite"),
        (np.eye(2), 0.5, "but marginal is"),
        (np.nan, 1, "finite"),
    ],
)
def test_matrices_given_by_hand_are_checked(joint, marginal, cause):
    with pytest.raises(ValueError, match=cause):
        sr.FisherInformation(joint, marginal)


@pytest.mark.parametrize(
    ("theta", "cause"),
    [
        ({"mu": 0, "sigma": 1}, "sigma2"),
        ({"mu": 0, "sigma2": 0}, "strictly between"),
        ({"mu": np.nan, "sigma2": 1}, "finite"),
        (1.0, "must give the parameters"),
    ],
)
def test_a_bad_theta_is_refused_by_name(theta, cause):
    with pytest.raises(ValueError, match=cause):
        sr.fisher_information(sr.AdditiveGaussian(), theta)


@pytest.mark.parametrize("noise", [stats.laplace(), stats.t(3, scale=0.3)])
def test_a_real_label_that_is_far_from_normal_given_x(noise):
    class Noisy(sr.Model):
        def __init__(self):
            self.bounds = {"a": (-3, 3)}

        def logpdf(self, theta, x, y):
            return stats.norm.logpdf(y, theta["a"]) + noise.logpdf(x - y)

        def draw(self, theta, size, rng):
            y = rng.normal(theta["a"], size=size)
            return y + noise.rvs(size, random_state=rng), y

    # The density of x and its slope in a, by convolution on a fine grid.
    t = np.linspace(-200, 200, 400_001)
    kernels = stats.norm.pdf(t), t * stats.norm.pdf(t)
    density, slope = (signal.fftconvolve(noise.pdf(t), k, "same") * 1e-3 for k in kernels)
    marginal = (slope[held := density > 1e-12] ** 2 / density[held]).sum() * 1e-3
    info = sr.fisher_information(Noisy(), 0.5)
    assert abs(info.marginal.item() - marginal) < info.error + 1e-6 < 1e-3
