"""Models and values that several test files share. No value here comes from the library."""

import numpy as np
from scipy import stats

import ssl_rates as sr

# theta, prior, loss, n, m, risk, standard error. Exact sums with Gauss-Legendre rules where the
# error is 0, and otherwise Monte Carlo on raw samples.
CASTELLI_COVER_RISKS = [
    (0.5, None, "log", 0, 0, 0.0, 0),
    (0.5, None, "squared", 0, 0, 0.0, 0),
    (0.5, None, "zero_one", 0, 0, 0.0, 0),
    (0.5, None, "log", 1, 0, 0.03972077083991905, 0),
    (0.5, None, "squared", 1, 0, 0.01556716661399005, 0),
    (0.5, None, "zero_one", 1, 0, 0.027777777777777776, 0),
    (0.5, None, "log", 5, 0, 0.04175833959611835, 0),
    (0.5, None, "squared", 5, 0, 0.015620364503784583, 0),
    (0.5, None, "zero_one", 5, 0, 0.02551020408163265, 0),
    (0.5, None, "log", 20, 0, 0.014939986370563483, 0),
    (0.5, None, "squared", 20, 0, 0.00582958622475584, 0),
    (0.5, None, "zero_one", 20, 0, 0.010330578512396695, 0),
    (0.5, None, "log", 200, 0, 0.0016484500682945012, 0),
    (0.5, None, "squared", 200, 0, 0.0006576922110169767, 0),
    (0.5, None, "zero_one", 200, 0, 0.0012253700617586509, 0),
    (0.5, None, "log", 2, 1, 0.04900396815038617, 0),
    (0.5, None, "squared", 2, 1, 0.018557770243158973, 0),
    (0.5, None, "zero_one", 2, 1, 0.030749929346580083, 0),
    (0.5, None, "log", 2, 3, 0.04787575187377923, 0),
    (0.5, None, "squared", 2, 3, 0.018045093676465007, 0),
    (0.5, None, "zero_one", 2, 3, 0.029710189468581442, 0),
    (0.5, None, "log", 0, 2, 0.02220865749227476, 0),
    (0.5, None, "squared", 0, 2, 0.008676574574935331, 0),
    (0.5, None, "zero_one", 0, 2, 0.015385179396190694, 0),
    (0.2, "jeffreys", "log", 5, 0, 0.047553226110821814, 0),
    (0.2, "jeffreys", "squared", 5, 0, 0.01654855524650572, 0),
    (0.2, "jeffreys", "zero_one", 5, 0, 0.02472222222222222, 0),
    (0.5, None, "log", 10, 50, 0.011980027640330642, 1.8e-05),
    (0.5, None, "squared", 10, 50, 0.004697928570185249, 6.9e-06),
    (0.5, None, "zero_one", 10, 50, 0.008413181124873619, 1.2e-05),
    (0.5, None, "log", 30, 300, 0.0025640535587568994, 6.7e-06),
    (0.5, None, "squared", 30, 300, 0.001021522128972432, 2.7e-06),
    (0.5, None, "zero_one", 30, 300, 0.0018965517543430785, 4.9e-06),
    (0.2, "jeffreys", "log", 10, 50, 0.017049750548232413, 2.8e-05),
    (0.2, "jeffreys", "squared", 10, 50, 0.005273517125799151, 7.6e-06),
    (0.2, "jeffreys", "zero_one", 10, 50, 0.006469943241569501, 9.2e-06),
]

# n, m, log risk at mu = 0, sigma2 = 1, as D(n+1, m) - D(n, m+1) by quadrature over the
# sufficient statistics.
GAUSSIAN_PRIOR = {"mu": stats.norm(0, 10), "sigma2": stats.invgamma(2, scale=2)}
GAUSSIAN_RISKS = [
    (5, 0, 0.0637065751306265),
    (20, 0, 0.024545955463930014),
    (5, 20, 0.031781943271006696),
    (20, 200, 0.007003741756676618),
]

# n, loss, risk at mu = 1 as m grows without bound, by quadrature over the odds of mu's sign.
ASSOCIATION_RISKS = [
    (1, "log", 0.16324131572001332),
    (1, "zero_one", 0.10831227473134682),
    (3, "log", 0.04678084331081575),
    (3, "zero_one", 0.028421905297039574),
    (10, "log", 0.0009314827878082056),
    (10, "zero_one", 0.0005343418362530035),
    (20, "log", 4.688248851405776e-06),
    (20, "zero_one", 2.6434475911545762e-06),
]


def plus_minus():
    """X given Y = ±1 is N(±mu, 1), so that mu and −mu give the same law of X."""
    return sr.MixtureModel(
        lambda mu: {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))}, bounds={"mu": (-4, 4)}
    )


class OwnGaussian(sr.Model):
    """A user's copy of the paper's Gaussian example: a joint density and a sampler, no more."""

    def __init__(self):
        self.bounds = {"mu": (-np.inf, np.inf), "sigma2": (0, np.inf)}

    def logpdf(self, theta, x, y):
        variance = theta["sigma2"]
        squares = y**2 / variance + (x - y - theta["mu"]) ** 2
        return -0.5 * (squares + np.log(4 * np.pi**2 * variance))

    def draw(self, theta, size, rng):
        y = rng.normal(0, np.sqrt(theta["sigma2"]), size)
        return y + rng.normal(theta["mu"], 1, size), y


class OwnCastelliCover(sr.Model):
    """A user's copy of Castelli and Cover's example, written for one theta at a time."""

    classes, support = (1, 2), (0, 1)

    def __init__(self):
        self.bounds = {"theta": (0, 1)}

    def logpdf(self, theta, x, y):
        share = float(theta["theta"])
        return np.log(np.where(y == 1, share * 2 * x, (1 - share) * 2 * (1 - x)))

    def draw(self, theta, size, rng):
        y, x = np.where(rng.random(size) < theta["theta"], 1, 2), rng.beta(2, 1, size)
        return np.where(y == 1, x, 1 - x), y


def exact_log_risk(theta, n):
    """Castelli-Cover at m = 0 under the uniform prior: a sum over the count of class 1."""
    k = np.arange(n + 1)
    chance = stats.binom.pmf(k, n, theta)
    chance, mean = chance[chance > 1e-20], (k[chance > 1e-20] + 1) / (n + 2)
    x, weight = np.polynomial.legendre.leggauss(100)

    def gap(ratio):
        return ratio - 1 - np.log1p(ratio - 1)

    density = 1 + (2 * theta - 1) * x
    joint = theta * gap(mean / theta) + (1 - theta) * gap((1 - mean) / (1 - theta))
    marginal = gap((1 + np.outer(2 * mean - 1, x)) / density) @ (weight * density / 2)
    return chance @ (joint - marginal)


def assert_close(result, value, error=0.0):
    """The estimate is within four standard errors of a value that has its own `error`."""
    assert np.all(result.converged)
    assert np.all(np.abs(result.estimate - value) <= 4 * np.hypot(result.standard_error, error))
