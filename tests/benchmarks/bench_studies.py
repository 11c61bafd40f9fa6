"""Ordinary studies at default settings, and two of them beside tuned NumPy scripts."""

from functools import partial

import numpy as np
from bench_families import tuned_em
from scipy import special, stats
from timing import compare, cpu

import ssl_rates as sr


def normal(classes, features, kind="tied", gap=2.5):
    unit = {"tied": np.eye(features), "diag": np.ones((classes, features))}[kind]
    means = gap * np.eye(classes, features, k=-1)
    theta = {"weights": np.ones(classes) / classes, "means": means, "covariances": unit}
    return sr.GaussianMixture(classes, features, kind), theta


def three_features():
    def laws(a, b):
        return {0: (0.5, [stats.norm(a)] * 3), 1: (0.5, [stats.norm(b)] * 3)}

    return sr.MixtureModel(laws, bounds={"a": (-4, 4), "b": (-4, 4)}), [0, 1.5]


def own(parameters):
    def laws(p, a, b, s=1.0, t=1.0):
        return {0: (1 - p, stats.norm(a, s)), 1: (p, stats.norm(b, t))}

    bounds = {"p": (0, 1), "a": (-5, 5), "b": (-5, 5)}
    if parameters == 3:
        return sr.MixtureModel(laws, bounds=bounds), [0.4, 0, 2.5]
    bounds |= {"b": (-5, 8), "s": (0.2, 5), "t": (0.2, 5)}
    return sr.MixtureModel(laws, bounds=bounds), [0.4, 0, 3, 1, 1.3]


class Regression(sr.Model):
    bounds = {"level": (-5, 5), "slope": (0.2, 5), "noise": (0.2, 5)}

    def logpdf(self, theta, x, y):
        given = stats.norm.logpdf(x, theta["slope"] * y, theta["noise"])
        return stats.norm.logpdf(y, theta["level"]) + given

    def draw(self, theta, size, rng):
        y = rng.normal(theta["level"], size=size)
        return rng.normal(theta["slope"] * y, theta["noise"]), y


def risk(case, n=100, m=1000, weight=None, **options):
    learner = None if weight is None else sr.MaximumLikelihood(case[0], unlabeled_weight=weight)
    return sr.excess_risk(*case, n, m, **{"learner": learner, "rng": 0} | options)


def shifted(law):
    laws = lambda a, b: {0: (0.5, law(a)), 1: (0.5, law(b))}  # noqa: E731
    return sr.MixtureModel(laws, bounds={"a": (-4, 4), "b": (-4, 4)}), [0, 1.5]


def wide(features, n=200, m=1000, law=stats.norm, **options):
    """The 0-1 risk on a user's mixture with the means ±μ."""
    bounds = {"mu": (np.full(features, -4), np.full(features, 4))}
    model = sr.MixtureModel(lambda mu: {-1: (0.5, law(-mu)), 1: (0.5, law(mu))}, bounds=bounds)
    return risk((model, np.eye(features)[0]), n, m, loss="zero_one", **options)


def votes(features):
    bounds = dict.fromkeys("ab", (np.zeros(features), np.ones(features)))
    laws = lambda a, b: {0: (0.5, stats.bernoulli(a)), 1: (0.5, stats.bernoulli(b))}  # noqa: E731
    theta = {"a": np.full(features, 0.35), "b": np.full(features, 0.6)}
    return sr.MixtureModel(laws, bounds=bounds), theta


def assessed(model, theta):
    x, y = model.sample(theta, 1760, rng=0)
    return repr(sr.assess(x[:160], y[:160], x[160:], model=model, rng=0))


LOGISTIC = {"mean": [0, 0], "covariance": np.eye(2), "log_odds": 0.5, "coefficients": [2, -1]}
STUDIES = {
    "EM, normal classes": lambda: risk(normal(2, 2), weight=1),
    "Default maximum likelihood, normal classes": lambda: risk(normal(2, 2), weight="auto"),
    "Maximum likelihood, a user's 3 parameters": lambda: risk(own(3), weight=1),
    "Bayes, a user's 3 features": lambda: risk(three_features()),
    "Bayes, a user's regression": lambda: risk((Regression(), [1, 2, 1]), loss="squared"),
    "Bayes, a user's 5 parameters": lambda: risk(own(5)),
    "Bayes, a user's 3 parameters, (10, 100)": lambda: risk(own(3), 10, 100),
    "Bayes, normal classes, (10, 100), to 4%": lambda: risk(normal(2, 2), 10, 100, rtol=0.04),
    "Bayes, diagonal classes, 17 parameters": lambda: risk(normal(2, 4, "diag")),
    "Bayes, logistic": lambda: risk((sr.LogisticModel(2), LOGISTIC)),
    "Bayes, a user's `multivariate_normal`": lambda: risk(
        shifted(lambda a: stats.multivariate_normal([a] * 3))
    ),
    "Bayes, a user's 4 Student features, (1e5, 1e6)": lambda: risk(
        shifted(lambda a: [stats.t(2, a)] * 4), 10**5, 10**6
    ),
    "Bayes, Laplace classes, (1e5, 1e6)": lambda: risk(shifted(stats.laplace), 10**5, 10**6),
    "EM, 30 features, (300, 3000)": lambda: risk(normal(2, 30), 300, 3000, weight=1),
    "±μ, 50 features, (1e5, 1e7)": lambda: wide(50, 10**5, 10**7, weight=1),
    "±μ, 50 features, the default weight": lambda: wide(50, weight="auto"),
    "±μ, 50 features, Bayes": lambda: wide(50),
    "±μ, 500 features, (500, 2000)": lambda: wide(500, 500, 2000, weight=1),
    "±μ, 20 logistic features": lambda: wide(20, law=stats.logistic, weight=1),
    "A user's 20 Bernoulli features, (200, 1000)": lambda: risk(votes(20), 200, weight=1),
    "`validate_theorem`, normal classes": lambda: sr.validate_theorem(*normal(2, 2), rng=0),
    "`assess(model=)`, 10 classes, 16 features": lambda: assessed(*normal(10, 16, gap=4)),
}


def scripted_em(seed=0, sets=500, n=100, m=1000, gap=2.5):
    """The log risk of EM on two tied normal classes, on raw rows and a Gauss–Hermite test rule."""
    rng, (z, weight) = np.random.default_rng(seed), special.roots_hermitenorm(14)
    y = rng.integers(2, size=(sets, n + m))
    x = rng.normal(size=(sets, n + m, 2))
    x[..., 0] += gap * y
    groups = np.split(np.arange(sets), sets // 50)  # which stay in cache
    fits = np.vstack([tuned_em(x[i], y[i], n, 1e-5) for i in groups])
    nodes = np.stack(np.meshgrid(np.r_[z, z + gap], z), -1).reshape(-1, 2)
    mass = np.outer(weight, np.tile(weight, 2)).ravel()
    true, fitted = gap * (nodes[:, 0] - gap / 2), fits[:, 2:] @ nodes.T + fits[:, 1:2]
    regret = special.expit(true) * (true - fitted) + np.logaddexp(0, fitted) - np.logaddexp(0, true)
    return regret @ mass / mass.sum()


def scripted_mixture(seed=0, sets=100, n=200, m=1000, features=50):
    """The 0-1 risk of EM on x ~ N(y μ, I), which is known in closed form for each fit."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(sets, n + m, features))  # times y, which no step depends on
    x[..., 0] += 1
    total, pool = x[:, :n].sum(1), x[:, n:]
    mu, change = total / n, 1.0
    while change > 1e-4:
        new = (total + (np.tanh(pool @ mu[..., None]).mT @ pool)[:, 0]) / (n + m)
        mu, change = new, np.abs(new - mu).max()
    return special.ndtr(-mu[:, 0] / np.linalg.norm(mu, axis=1)) - special.ndtr(-1)


def beside(work, ours, script):
    """The script's time is that of one batch, scaled to the replicates that our error needs."""
    seconds, results = zip(*(cpu(partial(ours, rng=seed), 1) for seed in range(5)), strict=True)
    error = np.mean([result.standard_error / result.estimate for result in results])
    batch, risks = cpu(script)[0], np.hstack([script(seed) for seed in range(10)])
    theirs = batch * 10 * (stats.sem(risks) / risks.mean() / error) ** 2
    note = f"{results[0].estimate:.5f} against {risks.mean():.5f} ± {stats.sem(risks):.5f}"
    note += f"; for 1% the script takes {theirs * (error / 0.01) ** 2:.2g} s"
    return compare(f"{work}, to {error:.2%}", np.median(seconds), "NumPy", theirs, note)


class Mean:
    def fit(self, x, y, x_unlabeled):
        self.mu = y @ x

    def predict(self, x):
        return np.where(x @ self.mu > 0, 1, -1)


def run():
    for name, study in STUDIES.items():
        yield compare(name, cpu(study, 1)[0])
    yield beside("EM, normal classes", partial(risk, normal(2, 2), weight=1), scripted_em)
    work = "Maximum likelihood, a user's 50 features, (200, 1000)"
    yield beside(work, lambda rng: wide(50, weight=1, rng=rng), scripted_mixture)
    options = {"learner": Mean(), "replicates": 300}
    yield compare("300 fits of an outside learner there", cpu(lambda: wide(50, **options), 1)[0])

    crowd, pair = sr.NoisyLabels([[0.9, 0.1], [0.2, 0.8]]), normal(2, 1)
    wrong = sr.GaussianMixture(2, 1, "diag"), pair[1] | {"covariances": [1, 2.25]}
    tied = sr.MaximumLikelihood(pair[0], unlabeled_weight=1)
    for size in (10**3, 10**12):
        extra = {"extra": {crowd: size}}
        for name, case, options in [
            ("Bayes, Castelli–Cover", (sr.CastelliCover(), 0.5), {}),
            ("Bayes, normal classes on a line", pair, {}),
            ("EM, the same", pair, {"weight": 1}),
        ]:
            without, _ = cpu(lambda c=case, o=options: risk(c, m=size, **o))  # noqa: B023
            seconds, _ = cpu(lambda c=case, o=options | extra: risk(c, m=size, **o))  # noqa: B023
            yield compare(f"{name}, {size:g} of a third kind", seconds, "without it", without)
        seconds, _ = cpu(lambda m=size: risk(wrong, m=m, learner=tied))
        yield compare(f"EM under a wrong model, m = {size:g}", seconds)
