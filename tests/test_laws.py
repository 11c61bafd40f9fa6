import numpy as np
import pytest
from scipy import special, stats

import ssl_rates as sr
from ssl_rates.models.frozen import PLAIN
from ssl_rates.models.laws import Law
from ssl_rates.models.space import Thetas
from ssl_rates.models.written import lift

SHAPES = {"bernoulli": [0.3], "binom": [7, 0.3], "betabinom": [7, 2, 3], "geom": [0.3]}
SHAPES |= {"nbinom": [3, 0.4]}
OTHERS = ["cauchy", "laplace", "lognorm", "t", "uniform", "skewnorm", "pareto", "zipf"]


@pytest.mark.parametrize("name", [*sorted(PLAIN - {"vonmises"}), *OTHERS])
def test_a_batch_of_laws_has_scipys_densities(name):
    dist = getattr(stats, name)
    shapes = SHAPES.get(name, [1.7, 2.5][: dist.numargs])
    factor = np.array([[1.0], [2.0], [-1.0], [1.0]])  # SciPy refuses most negative shapes
    place = {"loc": np.array([[0], [1], [0], [-2]])}
    if isinstance(dist, stats.rv_continuous):
        place["scale"] = np.array([[1.0], [0.4], [2.0], [-1.0]])
    frozen = dist(*(shape * factor for shape in shapes), **place)
    x = np.r_[np.arange(-3, 12), np.linspace(-4, 9, 40), 200.0]
    with np.errstate(all="ignore"):
        want = frozen.logpmf(x) if hasattr(dist, "logpmf") else frozen.logpdf(x)
        got = Law(frozen, "law", 4).log_density(x[None, :, None])
    np.testing.assert_allclose(np.fmax(got, -np.inf), np.fmax(want, -np.inf), 1e-12, 1e-13)


SHARED = stats.gaussian_kde([0.0, 1.0, 1.5])
COLUMN = np.array([1.0, -1.0, 2.0])
LAWS = {
    "scalar": lambda a, v: stats.norm(a, 2),
    "constant": lambda a, v: stats.logistic(),
    "vector": lambda a, v: stats.norm(v, a),
    "heavy vector": lambda a, v: stats.t(3 + a, v),
    "scaled vector": lambda a, v: stats.laplace(a * COLUMN),
    "listed arguments": lambda a, v: stats.norm([a, 2 * a]),
    "list": lambda a, v: [stats.poisson(a), stats.norm(), stats.gamma(2, scale=a)],
    "newer": lambda a, v: stats.Normal(mu=a, sigma=1.0),
    "newer vector": lambda a, v: stats.Normal(mu=v, sigma=1.0),
    "joint mean": lambda a, v: stats.multivariate_normal(v, np.eye(3) + 0.3),
    "joint covariance": lambda a, v: stats.multivariate_normal(v, np.eye(3) + a),
    "joint t": lambda a, v: stats.multivariate_t(v, df=3 + a),
    "branching": lambda a, v: stats.norm(a) if a > 1.2 else stats.laplace(a),
    "kernel": lambda a, v: SHARED,
}


def public(law, x):
    if isinstance(law, list):
        return sum(public(part, x[:, j : j + 1]) for j, part in enumerate(law))
    method = law.logpdf if hasattr(law, "logpdf") else law.logpmf
    return method(x[:, 0] if x.shape[1] == 1 else x).reshape(len(x), -1).sum(1)


@pytest.mark.parametrize("name", LAWS)
def test_sets_of_rows_meet_their_own_thetas(name):
    law, rng = LAWS[name], np.random.default_rng(0)
    model = sr.MixtureModel(
        lambda a, v: {0: (a / 3, law(a, v)), 1: (1 - a / 3, law(a / 2, -v))},
        bounds={"a": (0, 2), "v": (np.full(3, -2), np.full(3, 2))},
    )
    thetas = model.space.constrain(rng.normal(size=(6, 4)))
    x, y = model.generate(thetas.one(0), 15, rng)
    x, y = x.reshape(3, 5, -1), y.reshape(3, 5)
    parts = [model.components(**thetas.one(g)) for g in range(6)]

    def table(rows):
        return np.array(
            [
                [np.log(p[k][0]) + public(p[k][1], rows(g)) for g, p in enumerate(parts)]
                for k in (0, 1)
            ]
        )

    own = table(lambda g: x[g // 2])
    np.testing.assert_allclose(model.log_table(thetas, x), own, 1e-11)
    np.testing.assert_allclose(model.log_table(thetas, x[0]), table(lambda g: x[0]), 1e-11)
    np.testing.assert_allclose(model.log_joint(thetas, x, y), np.choose(y.repeat(2, 0), own), 1e-11)
    np.testing.assert_allclose(model.log_joint(thetas, x, y[0]), np.choose(y[0], own), 1e-11)


def test_components_are_called_once_for_a_batch():
    calls = []

    def components(mu):
        calls.append(mu)
        return {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))}

    model = sr.MixtureModel(components, bounds={"mu": (np.full(50, -4), np.full(50, 4))})
    for _ in range(2):
        calls.clear()
        model.log_table(model.space.constrain(np.zeros((1000, 50))), np.zeros((200, 50)))
    assert len(calls) == 1


def correlated(c, v):
    return {k: (0.5, stats.multivariate_normal([2 * k, 0], [[v, c], [c, 1]])) for k in (0, 1)}


class Correlated(sr.Model):
    bounds, classes = {"c": (-1, 1), "v": (0, 0.01)}, (0, 1)

    def logpdf(self, theta, x, y):
        return np.log(0.5) + np.choose(
            y, [law.logpdf(x) for _, law in correlated(**theta).values()]
        )

    def draw(self, theta, size, rng):
        y = rng.integers(2, size=size)
        return correlated(**theta)[0][1].rvs(size, rng) + np.outer(y, [2, 0]), y


@pytest.mark.parametrize(
    "model", [sr.MixtureModel(correlated, bounds=Correlated.bounds), lift(Correlated())]
)
def test_a_theta_that_scipy_rejects_has_no_density(model):
    thetas = Thetas(c=np.array([0.9, 0.01, 0.1, -0.02, 0.5]), v=np.full(5, 0.005))
    valid = thetas["c"] ** 2 < thetas["v"]
    assert (model.valid(thetas) == valid).all()
    assert (np.isfinite(model.log_table(thetas, np.zeros((2, 2)))) == valid[:, None]).all()
    assert model.valid(model.probes()).all()


def test_weights_must_be_a_distribution_for_theta_to_be_valid():
    model = sr.MixtureModel(
        lambda p, q: {0: (p, stats.norm()), 1: (q, stats.norm(2)), 2: (1 - p - q, stats.norm(4))},
        bounds={"p": (0, 1), "q": (0, 1)},
    )
    thetas = model.space.constrain(np.random.default_rng(0).normal(size=(50, 2)))
    assert (model.valid(thetas) == (thetas["p"] + thetas["q"] < 1)).all()


def test_a_shape_at_which_the_mass_is_rounding_noise_has_no_density():
    model = sr.MixtureModel(
        lambda r: {0: (0.5, stats.nbinom(r, r / (r + 8))), 1: (0.5, stats.betabinom(8, r, r))},
        bounds={"r": (0, np.inf)},
    )
    thetas = Thetas(r=np.geomspace(1, 1e30, 61))
    total = np.exp(model.log_marginal(thetas, np.arange(400.0)[:, None])).sum(1)
    np.testing.assert_allclose(total, model.valid(thetas), atol=1e-4)
    assert model.valid(thetas)[:18].all()


def pair(first, second, low, high):
    return sr.MixtureModel(
        lambda a: {0: (0.5, first(a)), 1: (0.5, second(a))}, bounds={"a": (low, high)}
    )


def test_dirichlet_takes_rows():
    model = pair(lambda a: stats.dirichlet([a, 2, 2]), lambda a: stats.dirichlet([2, 2, a]), 1, 9)
    want = special.polygamma(1, 4) - special.polygamma(1, 8)  # the variance of log x₁
    assert sr.fisher_information(model, 4).joint.item() == pytest.approx(want, rel=0.02)


def test_an_angle_is_integrated_over_one_turn():
    model = pair(lambda a: stats.vonmises(2, loc=a), lambda a: stats.vonmises(2), -3, 3)
    x = np.linspace(-np.pi, np.pi, 200, endpoint=False)
    f, g = (stats.vonmises.pdf(x - a, 2) / 2 * (x[1] - x[0]) for a in (1, 0))
    square = (2 * np.sin(x - 1)) ** 2
    info = sr.fisher_information(model, 1)
    assert info.joint.item() == pytest.approx(square @ f, rel=1e-7)
    assert info.marginal.item() == pytest.approx(square @ (f**2 / (f + g)), rel=1e-7)


def test_known_densities_may_be_kernel_estimates():
    points, x = np.linspace(-1, 1, 20), np.linspace(-8, 9, 3401)
    f1, f2 = stats.gaussian_kde(points), stats.gaussian_kde(points + 1)
    want = (2 * (f1(x) - f2(x)) ** 2 / (f1(x) + f2(x))).sum() * 0.005
    got = sr.fisher_information(sr.CastelliCover(f1=f1, f2=f2), 0.5).marginal
    assert got.item() == pytest.approx(want, rel=1e-7)


@pytest.mark.parametrize("shape", [lambda v: v, abs, np.square])
def test_joint_normal_laws_for_many_thetas_are_scipys_own(shape):
    def laws(a, r):
        spread = [[1, r], [r, 2]]
        means = [0, 0], [shape(a), 1]
        return {k: (0.5, stats.multivariate_normal(mean, spread)) for k, mean in enumerate(means)}

    model = sr.MixtureModel(laws, bounds={"a": (-3, 3), "r": (-1, 1)})
    rng = np.random.default_rng(1)
    thetas, x = model.space.constrain(rng.normal(size=(40, 2))), rng.normal(size=(5, 2))
    each = [[law.logpdf(x) for _, law in laws(**thetas.one(g)).values()] for g in range(40)]
    np.testing.assert_allclose(model.log_table(thetas, x), np.swapaxes(each, 0, 1) + np.log(0.5))
    assert (model._slopes is None) == (shape in (abs, np.square))
