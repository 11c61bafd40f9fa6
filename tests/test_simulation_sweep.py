"""Random studies, whose simulated risk must lie within its reported error of a plain simulation."""

from functools import partial

import numpy as np
import pytest
from known import assert_close
from scipy import special, stats
from test_sweep import LAWS, log_density

import ssl_rates as sr

slow = pytest.mark.slow


def regret(loss, p, odds):
    """For two classes, where the second has the chance p and is given these log odds."""
    if loss == "log":
        entropy = special.entr(p) + special.entr(1 - p)
        return -p * special.log_expit(odds) - (1 - p) * special.log_expit(-odds) - entropy
    if loss == "squared":
        return (special.expit(odds) - p) ** 2
    return np.abs(2 * p - 1) * ((odds > 0) != (p > 0.5))


def one_feature(rng, sets=2000):
    """A user's mixture on a grid in θ and in x. The learner may misjudge the classes' spread."""
    name, loss = rng.choice(list(LAWS)), rng.choice(["log", "squared", "zero_one"])
    share, gap = rng.choice([0.5, 0.3, 0.1, 0.02]), rng.choice([0.5, 1.5, 3])
    n, m = rng.choice([10, 40, 150]), rng.choice([0, 30, 300])
    bayes, spread = rng.random() < 0.6, rng.choice([1, 1, 1.3])
    unit = rng.choice([1e-4, 1, 1e6]) if LAWS[name][1] == "line" else 1

    def laws(a, b=1):
        return [LAWS[name][0](unit * side * a, unit * b) for side in (-0.3, 0.7)]

    def model(b):
        return sr.MixtureModel(
            lambda a, p=share: dict(enumerate(zip((1 - p, p), laws(a, b), strict=True))),
            bounds={"a": (-4, 4)} | ({"p": (0, 1)} if bayes and n < 100 else {}),
        )

    truth, z = model(1), np.linspace(-6, 6, 1000 if loss == "zero_one" else 200)
    learner = sr.BayesMixture if bayes else lambda k: sr.MaximumLikelihood(k, unlabeled_weight=1)
    theta = {key: {"a": gap, "p": share}[key] for key in truth.bounds}
    study = {"loss": loss, "learner": learner(truth if spread == 1 else model(spread))}

    x = np.array([z.argsort() if name == "count" else k.ppf(stats.norm.cdf(z)) for k in laws(gap)])
    mass = [k.pmf(x[0]) if name == "count" else stats.norm.pdf(z) for k in laws(gap)]
    mass = (mass / np.sum(mass, 1, keepdims=True) * [[1 - share], [share]]).ravel()
    x, y = x.ravel()[mass > 1e-12], np.repeat([0, 1], len(z))[mass > 1e-12]
    mass = mass[mass > 1e-12] / mass[mass > 1e-12].sum()
    a, p, prior = np.linspace(-4, 4, 1601), np.full(1601, share), np.ones(1601)
    if "p" in theta:
        (a, across), (p, up) = special.roots_legendre(128), special.roots_sh_legendre(24)
        a, p, prior = np.repeat(4 * a, 24), np.tile(p, 128), np.outer(across, up).ravel()
    table = [log_density(law, x) for law in laws(a[:, None], spread)]
    table = np.fmax(table + np.log([1 - p, p])[..., None], -1e4)
    score = rng.multinomial(n, mass, sets) @ np.where(y, table[1], table[0]).T
    score += rng.multinomial(m, mass, sets) @ np.logaddexp(*table).T
    if bayes:
        weight = np.fmax(special.softmax(score, 1) * prior, 1e-100)
        first, second = np.log(weight @ np.exp(np.fmax(table - table.max((0, 1)), -400)))
    else:
        first, second = table[:, score.argmax(1)]
    true_odds = special.logit(share) - np.subtract(*(log_density(k, x) for k in laws(gap)))
    risks = regret(loss, special.expit(true_odds), second - first) @ mass
    return (truth, theta, n, m), study, risks


def discriminant(rng, sets=20_000, features=None):
    """Normal classes in up to 6 mixed features, fitted to labels by their sufficient statistics."""
    p, share = features or rng.choice([2, 4, 6]), rng.choice([0.5, 0.2, 0.02])
    gap, loss = rng.choice([1, 3, 6, 9]), rng.choice(["log", "squared", "zero_one"])
    n = int(rng.choice([30, 300]) / share * (1 + gap / 3))
    means, root = np.outer([0, gap], np.eye(p)[0]), np.eye(p) + 0.3 * rng.normal(size=(p, p))
    root *= rng.choice([1e-4, 1, 1e6])
    theta = {"weights": [1 - share, share], "means": means @ root, "covariances": root.T @ root}
    model = sr.GaussianMixture(2, p)

    second = rng.binomial(n, share, sets)
    low, high = rng.normal(means[:, None], np.array([n - second, second])[..., None] ** -0.5)
    scatter = stats.wishart(n - 2, np.eye(p) / n).rvs(sets, rng).reshape(sets, p, p)
    slope = np.linalg.solve(scatter, (high - low)[..., None])[..., 0]
    offset = special.logit(second / n) - np.vecdot(slope, high + low) / 2
    # Under each class the log odds are normal, and the best rule's loss is that of the first row.
    slope = np.vstack([means[1], slope])
    offset, risks = np.r_[special.logit(share) - gap**2 / 2, offset], 0.0
    z, width = np.linspace(-9, 9, 241), np.linalg.norm(slope, axis=1)
    for sign, mean, weight in zip([1, -1], means, theta["weights"], strict=True):
        wrong = sign * (offset + slope @ mean)
        if loss == "zero_one":
            risks += weight * stats.norm.cdf(wrong / width)
            continue
        for node, mass in zip(z, special.softmax(-(z**2) / 2), strict=True):
            odds = wrong + width * node
            losses = np.logaddexp(0, odds) if loss == "log" else special.expit(odds) ** 2
            risks += weight * mass * losses
    study = {"loss": loss, "learner": sr.MaximumLikelihood(model, unlabeled_weight=1)}
    return (model, theta, n), study, risks[1:] - risks[0]


def real_label(rng, sets=20_000):
    """`AdditiveGaussian`, fitted to a label and a noise that need not be normal."""
    label, noise = (
        LAWS[name][0](0, rng.uniform(0.7, 1.5))
        for name in rng.choice(["normal", "logistic", "gumbel"], 2)
    )
    n = rng.choice([10, 40, 150])

    class Sensor(sr.Model):
        bounds = {"mu": (-5, 5)}

        def logpdf(self, theta, x, y):
            return label.logpdf(y) + noise.logpdf(x - y - theta["mu"])

        def draw(self, theta, size, rng):
            y = label.rvs(size, rng)
            return y + theta["mu"] + noise.rvs(size, rng), y

    grid = np.linspace(-30, 30, 601)
    mass = np.exp(Sensor().logpdf({"mu": 1}, grid[:, None], grid)) / 100 + 1e-300
    best, mass = mass @ grid / mass.sum(1), mass.sum(1)
    variance = np.square(label.rvs((sets, n), rng)).mean(1, keepdims=True)
    mu = 1 + noise.rvs((sets, n), rng).mean(1, keepdims=True)
    risks = (variance / (1 + variance) * (grid - mu) - best) ** 2 @ mass
    learner = sr.MaximumLikelihood(sr.AdditiveGaussian(), unlabeled_weight=1)
    return (Sensor(), 1, n), {"loss": "squared", "learner": learner}, risks


STUDIES = {one_feature: 12, discriminant: 8, real_label: 2}
QUICK = {(one_feature, 6), (discriminant, 1), (discriminant, 6)}


@pytest.mark.parametrize(
    ("make", "seed"),
    [
        pytest.param(make, seed, marks=[slow] * ((make, seed) not in QUICK))
        for make, count in STUDIES.items()
        for seed in range(count)
    ],
)
def test_a_random_study_is_within_its_reported_error(make, seed):
    with np.errstate(all="ignore"):
        truth, options, risks = make(np.random.default_rng(seed))
    risk = sr.excess_risk(*truth, **options, rtol=0.03, rng=0)
    assert_close(risk, risks.mean(), stats.sem(risks))


@pytest.mark.parametrize("learner", [sr.BayesMixture, sr.MaximumLikelihood])
def test_the_last_bit_of_a_sum_does_not_change_the_draws(learner):
    """Processors round differently, and a seed must give the same digits on each."""
    model = sr.GaussianMixture(2, 1)
    thetas = (
        {"weights": [0.4, 0.6], "means": [0, 2.5 + k * 1e-15], "covariances": 1} for k in range(4)
    )
    options = {"learner": learner(model), "replicates": 32, "rng": 0}
    risks = [sr.excess_risk(model, theta, 400, **options).estimate for theta in thetas]
    assert risks == pytest.approx([risks[0]] * 4, rel=1e-6)


def naive_bayes(rng, sets=2_000_000):
    """The Bayes mixture in five parameters, which on labeled rows is a product of Beta laws."""
    weights, chances = np.array([0.4, 0.6]), np.array([[0.2, 0.7], [0.6, 0.3]])  # by feature, class
    theta = {"weights": weights, "probabilities": np.stack([1 - chances, chances], -1)}
    rows = rng.multinomial(60, weights, (sets, 1))
    fitted, risks = (rng.binomial(rows, chances) + 1) / (rows + 2), 0.0
    for x in np.ndindex(2, 2):
        p = weights * np.where(np.c_[list(x)], chances, 1 - chances).prod(0)
        q = (rows[:, 0] + 1) * np.where(np.c_[list(x)], fitted, 1 - fitted).prod(1)
        risks += p.sum() * regret("log", p[1] / p.sum(), np.log(q[:, 1] / q[:, 0]))
    return (sr.NaiveBayes(2, [2, 2]), theta, 60), {}, risks


@slow
@pytest.mark.parametrize("make", [naive_bayes, partial(discriminant, sets=2_000_000, features=1)])
def test_intervals_cover(make):
    """For a sampled posterior, and for maximum likelihood in batches.

    With 1,200 seeds, 93% is three standard errors under 95%. The plain simulation's own error is a
    tenth of an interval's, so it costs no coverage.
    """
    truth, options, risks = make(np.random.default_rng(0))
    results = [sr.excess_risk(*truth, **options, rtol=0.03, rng=seed) for seed in range(1200)]
    low, high = np.transpose([result.confidence_interval() for result in results])
    assert 0.93 <= np.mean((low <= risks.mean()) & (risks.mean() <= high)) <= 0.98
