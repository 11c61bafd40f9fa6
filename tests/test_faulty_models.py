import numpy as np
import pytest
from known import OwnCastelliCover, OwnGaussian
from scipy import stats

import ssl_rates as sr


class Unnormalized(OwnGaussian):
    def logpdf(self, theta, x, y):
        return super().logpdf(theta, x, y) + 0.01


class WrongNoise(OwnGaussian):
    def draw(self, theta, size, rng):
        x, y = super().draw(theta, size, rng)
        return y + 1.1 * (x - y), y


class WrongMarginal(OwnGaussian):
    def marginal_logpdf(self, theta, x):
        return stats.norm.logpdf(x, theta["mu"] + 0.1, np.sqrt(1 + theta["sigma2"]))


class SwappedLabels(OwnCastelliCover):
    def draw(self, theta, size, rng):
        x, y = super().draw(theta, size, rng)
        return x, 3 - y


class NoClassWeights(sr.Model):
    classes = (0, 1)

    def __init__(self):
        self.bounds = {"a": (-3, 3)}

    def logpdf(self, theta, x, y):
        return stats.norm.logpdf(x[:, 0], theta["a"] * y) + stats.norm.logpdf(x[:, 1])

    def draw(self, theta, size, rng):
        y = rng.integers(2, size=size)
        return rng.normal(np.outer(y, [theta["a"], 0])), y


def against_normal(law):
    return sr.MixtureModel(
        lambda a, b: {0: (0.5, law(a, b)), 1: (0.5, stats.norm())},
        bounds={"a": (0, 5), "b": (0, 5)},
    )


@pytest.mark.parametrize(
    ("model", "theta", "cause"),
    [
        (Unnormalized(), [0, 1], "integrates to 1.01"),
        (NoClassWeights(), 1, "integrates to 2"),
        (WrongNoise(), [0, 1], "sampler disagree"),
        (SwappedLabels(), 0.5, "sampler disagree"),
        (WrongMarginal(), [0, 1], "marginal_logpdf disagrees"),
        (against_normal(lambda a, b: stats.uniform(0, a)), [1, 1], "support moves with 'a'"),
        (against_normal(lambda a, b: stats.gamma(3, b, a)), [1, 1], "support moves with 'b'"),
        (against_normal(lambda a, b: stats.norm(a)), [1, 1], r"\['b'\] has no effect"),
        (against_normal(lambda a, b: stats.norm(a + b)), [1, 1], r"\['a', 'b'\] has no effect"),
    ],
)
def test_a_faulty_model_is_refused_with_its_cause(model, theta, cause):
    with pytest.raises(ValueError, match=cause):
        sr.fisher_information(model, theta)
    with pytest.raises(ValueError, match=cause):
        sr.excess_risk(model, theta, 10)


def test_the_predictor_refuses_a_faulty_model_before_any_data():
    with pytest.raises(ValueError, match="integrates to"):
        sr.BayesMixture(Unnormalized())


def test_components_are_checked():
    with pytest.raises(ValueError, match="sum to 1"):
        sr.MixtureModel(
            lambda a: {0: (0.5, stats.norm(a)), 1: (0.6, stats.norm())}, bounds={"a": (0, 1)}
        ).sample(0.5, 3)
    with pytest.raises(TypeError, match="by name"):
        sr.MixtureModel(lambda mean: {}, bounds={"mu": (0, 1)})
    with pytest.raises(ValueError, match="label: "):
        sr.MixtureModel(lambda a: [stats.norm(a)], bounds={"a": (0, 1)})
    with pytest.raises(ValueError, match="low < high"):
        sr.MixtureModel(lambda a: {}, bounds={"a": (1, 0)})
    with pytest.raises(ValueError, match="f2 must be a SciPy distribution"):
        sr.CastelliCover(stats.norm(), np.exp)
