"""Random models, whose information and risks must lie within their reported error of plain sums.

Each has one or two features that matter, so that a grid gives the answer. The model may hide them
among others that say nothing, and mix them all, which changes no answer but every integral.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import ssl_rates as sr
from ssl_rates.data.faults import examine
from ssl_rates.losses.standard import as_loss
from ssl_rates.theory.first_order import FirstOrder

# Each law has a place a and a spread b, and a grid that suits its range.
LAWS = {
    "normal": (lambda a, b: stats.norm(a, b), "line"),
    "logistic": (lambda a, b: stats.logistic(a, b / 2), "line"),
    "t5": (lambda a, b: stats.t(5, a, b), "line"),
    "t2": (lambda a, b: stats.t(2, a, b), "line"),
    "cauchy": (lambda a, b: stats.cauchy(a, b / 2), "line"),
    "gumbel": (lambda a, b: stats.gumbel_r(a, b), "line"),
    "lognormal": (lambda a, b: stats.lognorm(b / 2, scale=np.exp(a / 2)), "positive"),
    "gamma": (lambda a, b: stats.gamma(1 / b, scale=np.exp(a)), "positive"),
    "weibull": (lambda a, b: stats.weibull_min(1.5 / b, scale=np.exp(a / 2)), "positive"),
    "count": (lambda a, b: stats.nbinom(5 / b, 1 / (1 + b * (1.5 + a / 2) ** 2 / 5)), "whole"),
}
IDLE = [stats.norm(3, 2), stats.t(3), stats.expon(), stats.poisson(2), stats.uniform()]
SIZES = np.array([0, 300, 10**4])


def log_density(law, x):
    return law.logpdf(x) if hasattr(law, "logpdf") else law.logpmf(x)


def axis(kind, reach, count):
    """Midpoint nodes and widths that are dense from 0 to `reach`."""
    if kind == "whole":
        return np.arange(600.0), np.ones(600)
    t, step = np.linspace(-1, 1, count, retstep=True)
    u = reach / 2 + (5 + reach) * t + np.sinh(19 * t) * (0.02 if kind == "line" else 3e-7)
    width = (5 + reach + 19 * np.cosh(19 * t) * (0.02 if kind == "line" else 3e-7)) * step
    return (u, width) if kind == "line" else (np.exp(u), np.exp(u) * width)


class Mixed(sr.Model):
    """A mixture of independent features, seen in other units and through a matrix."""

    def __init__(self, plain, matrix, shift):
        self.plain, self.matrix, self.shift = plain, matrix, shift
        self.bounds, self.classes = plain.bounds, plain.classes

    def logpdf(self, theta, x, y):
        z = (np.reshape(x, (len(x), -1)) - self.shift) @ np.linalg.inv(self.matrix)
        table = [
            np.log(weight) + sum(log_density(law, z[:, j]) for j, law in enumerate(laws))
            for weight, laws in self.plain.components(**theta).values()
        ]
        return np.choose(y, table) - np.linalg.slogdet(self.matrix)[1]

    def draw(self, theta, size, rng):
        z, y = self.plain.sample(theta, size, rng=rng)
        return z.reshape(size, -1) @ self.matrix + self.shift, y


def classifier(rng):
    names = rng.choice(list(LAWS), rng.integers(1, 3))
    third, idle = rng.random() < 0.3, list(rng.choice(IDLE, rng.choice([0, 0, 1, 2, 6])))
    gap, ratio = rng.choice([0.7, 1.5, 3, 6, 10]), rng.choice([1, 1, 0.6, 1.5, 0.15])
    theta = {"p": rng.choice([0.5, 0.3, 0.1, 0.02]), "a": gap, "b": rng.uniform(0.8, 1.2)}

    def components(p, a, b, idle=idle):
        def laws(a, b):
            return [LAWS[name][0](a / (1 + j), b) for j, name in enumerate(names)] + idle

        parts = {0: ((1 - p) / (1 + third), laws(0, b)), 1: (p, laws(a, ratio * b))}
        return parts | ({2: ((1 - p) / 2, laws(0.45 * a, 1.2))} if third else {})

    model = sr.MixtureModel(components, bounds={"p": (0, 1), "a": (0, 12), "b": (0.5, 2)})
    kinds, size = [LAWS[name][1] for name in names], len(names) + len(idle)
    if mixed := set(kinds) == {"line"} and IDLE[3] not in idle and rng.random() < 0.6:
        unit = rng.choice([1e-4, 1, 1e6])
        matrix = unit * (np.eye(size) + 0.4 * rng.normal(size=(size, size)))
        model = Mixed(model, matrix, unit * rng.choice([0, 1e3]))

    def grid(fineness):
        count = fineness * (40_000 if len(kinds) == 1 else 300)
        return [axis(kind, gap, count) for kind in kinds]

    def table(theta, axes):
        points = np.ix_(*(x for x, _ in axes))
        parts = components(**theta, idle=[]).values()
        return np.array(
            [np.log(w) + sum(map(log_density, laws, points, strict=True)) for w, laws in parts]
        )

    losses = ["log", "squared"] + ["zero_one"] * 2 * (kinds[0] != "whole")
    about = f"{names} {theta} ratio={ratio} third={third} idle={len(idle)} mixed={mixed}"
    return SimpleNamespace(**locals(), loss=str(rng.choice(losses)), real=False)


def regression(rng):
    first = rng.choice(["normal", "logistic", "t5", "gumbel", "lognormal"])
    second = rng.choice(["normal", "logistic", "t5", "t2", "gumbel"])
    theta = {"a": rng.uniform(0, 1), "b": rng.uniform(0.4, 1.5), "gain": rng.uniform(0.5, 2)}
    link = [np.positive, np.arcsinh, np.abs][rng.integers(3)]

    class Sensor(sr.Model):
        bounds = {"a": (-3, 3), "b": (0.1, 3), "gain": (0.2, 5)}
        label_support = (0 if first == "lognormal" else -np.inf, np.inf)

        def logpdf(self, theta, x, y):
            noise = LAWS[second][0](theta["gain"] * link(y), theta["b"])
            return LAWS[first][0](theta["a"], 1).logpdf(y) + noise.logpdf(x)

        def draw(self, theta, size, rng):
            y = LAWS[first][0](theta["a"], 1).rvs(size, random_state=rng)
            return LAWS[second][0](theta["gain"] * link(y), theta["b"]).rvs(size, rng), y

    def grid(fineness):
        t, step = np.linspace(-1, 1, 400 * fineness, retstep=True)
        reach = 5 + 2 * fineness
        y = (np.sinh(reach * t), reach * np.cosh(reach * t) * step)
        y = (np.exp(5 * t), 5 * np.exp(5 * t) * step) if first == "lognormal" else y
        return [y, axis("line", 60, 800 * fineness)]

    def table(theta, axes):
        (y, width), (x, _) = axes
        return Sensor().logpdf(theta, x, y[:, None]) + np.log(width)[:, None]

    loss, about = str(rng.choice(["log", "squared"])), f"{first} {second} {link.__name__} {theta}"
    return SimpleNamespace(**locals(), model=Sensor(), real=True)


def boundary_hessian(table, scores, axes):
    """Σ p δδᵀ / |∇g| over the crossings of the grid's lines, shared between their directions."""
    total, best, index = 0.0, table.argmax(0), np.indices(table.shape[1:])
    moving = [j for j, (_, width) in enumerate(axes) if np.ptp(width) > 0]
    slopes = {j: np.gradient(table, axis=1 + j) for j in moving}
    for j in moving:
        left = tuple(np.delete(index, -1, 1 + j)[:, np.diff(best, axis=j) != 0])
        right = tuple(i + (k == j) for k, i in enumerate(left))

        def odds(values, at, left=left, right=right):
            return values[..., best[left], *at] - values[..., best[right], *at]

        part = odds(table, left) / (odds(table, left) - odds(table, right))

        def between(values, left=left, right=right, part=part):
            return (1 - part) * odds(values, left) + part * odds(values, right)

        def mass(at, left=left):
            widths = [width[i] for (_, width), i in zip(axes, at, strict=True)]
            return table[best[left], *at] + np.log(widths).sum(0)

        weight = np.exp((1 - part) * mass(left) + part * mass(right)) * abs(between(slopes[j]))
        weight = np.nan_to_num(weight / sum(between(slope) ** 2 for slope in slopes.values()))
        change = np.nan_to_num(between(scores))
        total = total + (change * weight) @ change.T
    return total


def plain_sums(case, fineness):
    """The spectrum and the risks at `SIZES`, from the densities on a grid."""
    axes, theta = case.grid(fineness), case.theta
    table = np.fmax(case.table(theta, axes), -1e4)

    def moved(name, step):
        return case.table(theta | {name: theta[name] + step}, axes)

    scores = np.array([(moved(name, 1e-6) - moved(name, -1e-6)) / 2e-6 for name in theta])
    scores[:, table < -700] = 0.0
    width = np.prod(np.meshgrid(*(w for _, w in axes[case.real :]), indexing="ij"), 0).ravel()
    flat, s = table.reshape(len(table), -1), scores.reshape(len(theta), len(table), -1)
    p, mass = special.softmax(flat, 0), np.exp(flat).sum(0) * width
    of_x = (p * s).sum(1)
    of_y = s - of_x[:, None]

    def gram(vectors, weight):
        rows = (vectors * np.sqrt(weight)).reshape(len(theta), -1)
        return rows @ rows.T

    marginal, hessian = gram(of_x, mass), gram(of_y, p * mass)
    joint = marginal + hessian
    if case.loss == "squared" and case.real:
        hessian = 2 * gram((p * axes[0][0][:, None] * of_y).sum(1), mass)
    elif case.loss == "squared":
        hessian = gram(p * of_y, mass)
    elif case.loss == "zero_one":
        hessian = boundary_hessian(table, scores, axes)
    risks = [np.trace(np.linalg.solve(100 * joint + m * marginal, hessian)) / 2 for m in SIZES]
    return np.sort(np.linalg.eigvals(np.linalg.solve(joint, marginal)).real), np.array(risks)


def compare(seed):
    """The case, and for the spectrum and the risks: our gap, our error, and the grid's own."""
    rng = np.random.default_rng(seed)
    case = (regression if seed % 5 == 4 else classifier)(rng)
    with np.errstate(all="ignore"):
        (rough_spectrum, rough_risks), (spectrum, risks) = (plain_sums(case, k) for k in (1, 2))
        info, truth = sr.fisher_information(case.model, case.theta), examine(case.model, case.theta)
        theory = FirstOrder.of(truth, as_loss(case.loss, truth.model))
    got, error, unit = theory.risk(100, SIZES), theory.error, risks + 1e-18
    return case, [
        (
            np.abs(info.spectrum - spectrum).max(),
            info.error,
            np.abs(rough_spectrum - spectrum).max(),
        ),
        (np.abs((got - risks) / unit).max(), error, np.abs((rough_risks - risks) / unit).max()),
    ]


QUICK = (17, 23, 30, 34, 37, 42, 47, 51, 61, 65)  # those that take a fraction of a second


@pytest.mark.parametrize(
    "seed", [k if k in QUICK else pytest.param(k, marks=pytest.mark.slow) for k in range(70)]
)
def test_a_random_model_is_within_its_reported_error_of_plain_sums(seed):
    case, results = compare(seed)
    for gap, error, grid_error in results:
        # The grid ends where a Cauchy tail still holds 1e-6.
        assert gap <= error + 3 * grid_error + 1e-6, case.about
        assert error < 0.15, case.about
