"""The theory and the simulation of a learner whose model is not the truth."""

import numpy as np
import pytest
from known import assert_close
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from test_kinds import CROWD, MODEL, THETA
from test_kinds_simulation import STUDIES

import ssl_rates as sr

slow = pytest.mark.slow


def classes(first, second, names=(0, 1)):
    return sr.MixtureModel(
        lambda p: {names[0]: (1 - p, first), names[1]: (p, second)}, bounds={"p": (0, 1)}
    )


def plug_in(model=MODEL, weight=1, **options):
    return sr.MaximumLikelihood(model, unlabeled_weight=weight, **options)


def written(first=0, second=1, order=1):
    """`MODEL`, as a user would write it."""

    def laws(p, a, b, s):
        return dict([(first, (1 - p, stats.norm(a, s))), (second, (p, stats.norm(b, s)))][::order])

    return sr.MixtureModel(laws, bounds={"p": (0, 1), "a": (-9, 9), "b": (-9, 9), "s": (0.1, 9)})


LAWS = stats.norm(), stats.norm(3, 1.5)
TRUTH = classes(*LAWS), 0.4
GRID = np.linspace(-24, 24, 2401)


def masses(first, second, p):
    return np.array([(1 - p) * first.pdf(GRID), p * second.pdf(GRID)]) * (GRID[1] - GRID[0])


def tied(t):
    """The log density on the grid, given the log odds, the two means and the log deviation."""
    weights = special.log_expit([[-t[0]], [t[0]]])
    return weights - t[3] - ((GRID - np.c_[list(t[1:3])]) / np.exp(t[3])) ** 2 / 2


def plain_limit(truth, ratio, *starts, log_density=tied, bounds=None):
    """θ* by a general optimizer, with so many unlabeled examples to a labeled one."""

    def cost(t):
        table = log_density(t)
        return -((truth * table).sum() + ratio * truth.sum(0) @ np.logaddexp(*table)) / (1 + ratio)

    fits = (optimize.minimize(cost, t, jac="3-point", tol=1e-10, bounds=bounds) for t in starts)
    return min(fits, key=lambda fit: fit.fun).x


def log_risk(truth, table):
    return (
        special.xlogy(truth, truth / truth.sum(0)) - truth * special.log_softmax(table, 0)
    ).sum()


# m / n, the weight, the floor and the 1/n coefficient from sums on a grid; and at n = 100, a
# simulation on raw rows with its error.
@pytest.mark.parametrize(
    ("ratio", "weight", "floor", "slope", "value", "error"),
    [
        (0, 1, 0.0106060245, 0.92304556, 0.0202425, 1.2e-4),
        pytest.param(1, 1, 0.0226833877, 0.77609756, 0.0308176, 3.4e-4, marks=slow),
        pytest.param(10, 1, 0.0863573672, 0.21757662, 0.0879513, 5.4e-4, marks=slow),
        (10, 0.2, 0.0350542094, 0.47827863, 0.0401229, 5.3e-4),
    ],
)
def test_one_variance_for_classes_that_have_two(ratio, weight, floor, slope, value, error):
    learner, n = plug_in(weight=weight), np.array([100, 10**9])
    terms = sr.risk_terms(*TRUTH, 100, 100 * ratio, learner=learner)
    assert terms.floor == pytest.approx(floor, rel=1e-5)
    assert 100 * (terms.bias + terms.variance) == pytest.approx(slope, rel=1e-3)
    risk = sr.excess_risk(*TRUTH, n, n * ratio, learner=learner, rng=0)
    assert_close(risk, [value, floor], [error, 1e-6 * floor])
    assert risk.asymptotic[0] == terms.risk


def test_the_bayes_mixture_has_its_own_term():
    """The value at n = 10 is from a simulation on raw rows, apart from the library."""
    truth = classes(stats.norm(), stats.norm(2, 1.5), (1, 2)), 0.7
    model = sr.CastelliCover(f1=stats.norm(), f2=stats.norm(2))
    few = sr.excess_risk(*truth, 10, learner=sr.BayesMixture(model), rng=0)
    assert_close(few, 0.0820967, 4.9e-4)
    learner = sr.BayesMixture(model, stats.beta(6, 2))
    risk = sr.excess_risk(*truth, 2000, 4000, learner=learner, rtol=1e-5, rng=0)
    own, other = (sr.risk_terms(*truth, 2000, 4000, learner=k) for k in (learner, plug_in(model)))
    assert own.floor == pytest.approx(other.floor)
    assert abs(risk.estimate - own.risk) < 0.02 * abs(other.risk - own.risk)


@pytest.mark.parametrize("loss", ["log", "squared", "zero_one"])
def test_a_model_that_contains_the_truth_has_theorem_1(loss):
    wide, m = sr.GaussianMixture(2, 1, "diag"), np.array([0, 1000, 10**12])
    terms = sr.risk_terms(MODEL, THETA, 100, m, loss=loss, learner=plug_in(wide))
    own = sr.asymptotic_risk(wide, THETA | {"covariances": [1, 1]}, 100, m, loss=loss)
    np.testing.assert_allclose(terms.risk, own, rtol=5e-3)
    assert (terms.floor < 1e-15).all()


def test_random_nodes_give_such_a_model_no_floor():
    laws = lambda a: {0: (0.5, [stats.norm()] * 4), 1: (0.5, [stats.norm(a)] * 4)}  # noqa: E731
    truth, wide = sr.MixtureModel(laws, bounds={"a": (-3, 3)}), sr.GaussianMixture(2, 4, "diag")
    same = {"weights": [0.5, 0.5], "means": [[0] * 4, [1] * 4], "covariances": np.ones((2, 4))}
    risk = sr.asymptotic_risk(truth, 1.0, 10**8, 10**9, learner=plug_in(wide))
    assert risk == pytest.approx(sr.asymptotic_risk(wide, same, 10**8, 10**9), rel=0.02)


@pytest.mark.parametrize("gap", [0.1, 0.5])
def test_classes_that_overlap_leave_a_curved_ridge(gap):
    laws = lambda a: {0: (0.7, stats.norm()), 1: (0.3, stats.norm(a))}  # noqa: E731
    truth, wide = sr.MixtureModel(laws, bounds={"a": (-3, 3)}), sr.GaussianMixture(2, 1)
    same, m = {"weights": [0.7, 0.3], "means": [0, gap], "covariances": 1}, [10**6, 10**8, 10**10]
    risk = sr.asymptotic_risk(truth, gap, 1000, m, learner=plug_in(wide))
    np.testing.assert_allclose(risk, sr.asymptotic_risk(wide, same, 1000, m), rtol=5e-3)


def test_a_model_with_mass_outside_the_truth_keeps_its_limit():
    """A normal law fitted to one that is cut off at ±3 has its variance, which is under 1."""
    cut = stats.truncnorm(-3, 3)
    laws = lambda p: {0: (1 - p, [cut] * 4), 1: (p, [cut] * 4)}  # noqa: E731
    truth = sr.MixtureModel(laws, bounds={"p": (0, 1)})
    terms = sr.risk_terms(truth, 0.4, 10**6, 0, learner=plug_in(sr.GaussianMixture(2, 4, "diag")))
    assert np.mean(terms.theta["covariances"]) == pytest.approx(cut.var(), rel=5e-3)


def test_a_logistic_model_contains_exponential_classes():
    laws = lambda a: {0: (0.5, [stats.expon()] * 4), 1: (0.5, [stats.expon(0, a)] * 4)}  # noqa: E731
    truth = sr.MixtureModel(laws, bounds={"a": (0.5, 4)})
    risk = sr.asymptotic_risk(truth, 2.0, 10**9, 0, learner=plug_in(sr.LogisticModel(4)))
    assert risk == pytest.approx(5 / 2e9, rel=0.02)  # half the number of parameters, over n


def test_a_floor_of_the_error_rate_on_count_features():
    """Both rules depend on the sum of the five counts alone, which is a Poisson count."""
    counts = lambda mean: [stats.poisson(mean)] * 5  # noqa: E731
    truth = sr.MixtureModel(
        lambda a: {0: (0.6, counts(2)), 1: (0.4, counts(a))}, bounds={"a": (0, 9)}
    )
    s = np.arange(80)
    joint = guess = np.array([[0.6], [0.4]]) * stats.poisson([[10], [17.5]]).pmf(s)
    for _ in range(500):  # EM, with ten unlabeled examples to a label
        rows = (joint + 10 * joint.sum(0) * guess / guess.sum(0)) / 11
        gaps = s - (rows @ s / rows.sum(1))[:, None]
        guess = rows.sum(1, keepdims=True) * np.exp(-(gaps**2) / 2 / np.vdot(rows, gaps**2))
    floor = (joint.max(0) - joint[guess.argmax(0), s]).sum()
    learner = plug_in(sr.GaussianMixture(2, 5))
    risk = sr.asymptotic_risk(truth, 3.5, 10**8, 10**9, loss="zero_one", learner=learner)
    assert risk == pytest.approx(floor, rel=0.03)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[slow] * (name != "unknown")) for name in STUDIES]
)
def test_so_has_every_kind_at_a_weight_that_changes_nothing(name):
    (model, theta), kinds = STUDIES[name]
    extra, learner = dict.fromkeys(kinds, 500), plug_in(model, 0.5)
    risk = sr.asymptotic_risk(model, theta, 50, extra=extra, learner=learner)
    assert risk == pytest.approx(sr.asymptotic_risk(model, theta, 50, extra=extra), rel=2e-3)


def test_a_weight_on_a_true_model_has_the_sandwich():
    model, (n, m, w) = sr.CastelliCover(), (100, 3000, 0.2)
    joint, marginal = 4, 4 / 3
    variance = (n * joint + w**2 * m * marginal) / (n * joint + w * m * marginal) ** 2
    risk = sr.asymptotic_risk(model, 0.5, n, m, learner=plug_in(model, w))
    assert risk == pytest.approx((joint - marginal) * variance / 2, rel=1e-3)


def test_a_weight_does_not_hide_that_the_classes_cannot_be_named():
    extra = {sr.NoisyLabels(CROWD, known=False): 100}
    with pytest.raises(ValueError, match="cannot identify"):
        sr.asymptotic_risk(MODEL, THETA, 0, extra=extra, learner=plug_in(weight=0.5))


def test_noise_that_is_estimated_where_there_is_none():
    """The limit has no noise, which lies on a bound."""
    exact = sr.NoisyLabels(np.eye(2))
    learner = plug_in(believes={exact: sr.NoisyLabels(CROWD, known=False)})
    risk = sr.asymptotic_risk(MODEL, THETA, 100, extra={exact: 10**6}, learner=learner)
    assert risk == pytest.approx(sr.asymptotic_risk(MODEL, THETA, 100 + 10**6), rel=0.01)


@pytest.mark.parametrize("loss", ["log", "zero_one"])
def test_a_users_model_may_list_the_classes_in_another_order(loss):
    truth, options = classes(*LAWS, ("z", "a")), {"n": 100, "m": 200, "loss": loss}
    risk = sr.asymptotic_risk(truth, 0.4, **options, learner=plug_in(written("z", "a", -1)))
    assert risk == pytest.approx(sr.asymptotic_risk(*TRUTH, **options, learner=plug_in()), rel=1e-4)


def test_a_model_of_other_examples_is_refused():
    for model, words in (written("z", "a"), "classes"), (sr.GaussianMixture(2, 2), "feature"):
        with pytest.raises(ValueError, match=words):
            sr.asymptotic_risk(*TRUTH, 100, learner=plug_in(model))


@slow
def test_the_limit_jumps_when_another_maximum_takes_over():
    laws, ratios = (stats.norm(), stats.norm(0.5, 4)), np.array([3, 100])
    truth, starts = masses(*laws, 0.3), [(-1, 0, 0.5, 1), (-3, 0, 7, 0.5), (-3, 0, -7, 0.5)]
    limits = [plain_limit(truth, ratio, *starts) for ratio in ratios]
    terms = sr.risk_terms(classes(*laws), 0.3, 1000, 1000 * ratios, learner=plug_in(written()))
    assert terms.floor == pytest.approx([log_risk(truth, tied(t)) for t in limits], rel=1e-3)
    assert terms.theta["b"] == pytest.approx([t[2] for t in limits], rel=1e-3)
    assert terms.floor[1] > 5 * terms.floor[0]


def test_a_limit_on_a_bound():
    def table(t):
        return tied([t[0], 0, t[1], 0])

    model = sr.MixtureModel(
        lambda p, b: {0: (1 - p, stats.norm()), 1: (p, stats.norm(b))},
        bounds={"p": (0, 1), "b": (0, 2)},
    )
    truth = masses(*LAWS, 0.4)
    limit = plain_limit(truth, 2, (0, 1), log_density=table, bounds=[(-5, 5), (0, 2)])
    terms = sr.risk_terms(*TRUTH, 400, 800, learner=plug_in(model))
    assert terms.theta["b"] == pytest.approx(2)
    assert terms.floor == pytest.approx(log_risk(truth, table(limit)), rel=1e-4)


def test_unlabeled_examples_alone_or_without_end():
    """With no label, the clusters have their better names, as in the theory of a true model."""
    truth = masses(*LAWS, 0.4)
    floor = log_risk(truth, tied(plain_limit(truth, 1e12, (0, 0, 3, 0))))
    for learner in plug_in(), sr.BayesMixture(MODEL):
        terms = sr.risk_terms(*TRUTH, [0, 0, 10], [100, np.inf, np.inf], learner=learner)
        assert terms.floor == pytest.approx(floor, rel=1e-4)
    assert sr.asymptotic_risk(*TRUTH, 0, 0, learner=plug_in()) == np.inf


def test_the_terms_explain_the_exchange_rate():
    def risk(n, m, weight=1):
        return sr.asymptotic_risk(*TRUTH, n, m, learner=plug_in(weight=weight))

    harm = sr.risk_terms(*TRUTH, 100, 1000, learner=plug_in())
    assert harm.change["unlabeled"] == pytest.approx((risk(100, 1001) - risk(100, 999)) / 2, 0.01)
    assert harm.change["labeled"] == pytest.approx((risk(101, 1000) - risk(99, 1000)) / 2, 0.01)
    assert harm.change["labeled"] < 0 < harm.change["unlabeled"]
    good = sr.risk_terms(*TRUTH, 5, 1, learner=plug_in()).change
    rates = sr.exchange_rate(*TRUTH, [100, 5], [1000, 1], learner=plug_in())
    assert rates == pytest.approx([np.inf, good["labeled"] / good["unlabeled"]])


def test_the_rate_is_zero_where_only_labels_do_harm():
    """Here a label does harm by diluting a kind whose own error offsets the model's."""
    truth, shifted = (classes(stats.norm(), stats.norm(1), (1, 2)), 0.5), sr.OtherDomain({"p": 0.7})
    model = sr.CastelliCover(f1=stats.norm(0.4), f2=stats.norm(1.4))
    learner = plug_in(model, believes={shifted: sr.OtherDomain([])})
    options = {"extra": {shifted: 1000}, "learner": learner}
    change = sr.risk_terms(*truth, 10**4, **options).change
    assert change[shifted] < 0 < change["labeled"]
    assert sr.exchange_rate(*truth, 10**4, kind=shifted, **options) == 0


@slow
def test_the_best_weight_beats_a_grid():
    truth, weights = (classes(stats.norm(), stats.norm(3, 1.15)), 0.4), np.geomspace(0.01, 1, 21)
    best = sr.risk_terms(*truth, 30, 300, learner=plug_in()).best_weight
    own, *risks = (
        sr.asymptotic_risk(*truth, 30, 300, learner=plug_in(weight=w)) for w in (best, *weights)
    )
    assert 0.01 < best < 1
    assert own <= min(risks) * (1 + 1e-5)


def test_many_ratios_are_interpolated_closely():
    m = np.arange(100, 300, 2)
    many, few = (sr.asymptotic_risk(*TRUTH, 100, k, learner=plug_in()) for k in (m, m[::40]))
    assert many[::40] == pytest.approx(few, rel=1e-3)


def test_a_learner_with_no_theory_is_given_none():
    for learner in sr.MaximumLikelihood(MODEL), LogisticRegression():
        with pytest.raises((ValueError, TypeError), match="simulate it with excess_risk"):
            sr.asymptotic_risk(*TRUTH, 100, 100, learner=learner)
    risk = sr.excess_risk(*TRUTH, 100, learner=LogisticRegression(), replicates=2, rng=0)
    assert np.isnan(risk.asymptotic)


@pytest.mark.parametrize("freedom", [3, 5])
def test_tails_that_are_heavy_for_the_learner(freedom):
    """Many of the tilted training sets have no fit, and no weight either."""
    truth, rng = classes(stats.t(freedom), stats.t(freedom, 3)), np.random.default_rng(0)
    y = rng.random((1000, 2000)) < 0.4
    x = rng.standard_t(freedom, y.shape) + 3 * y
    a, b = (x.mean(1, where=own, keepdims=True) for own in (~y, y))
    variance = np.square(x - np.where(y, b, a)).mean(1, keepdims=True)
    grid = 1.5 + np.sinh(t := np.linspace(-10, 10, 401))
    mass = np.c_[[0.6, 0.4]] * stats.t.pdf(grid, freedom, [[0], [3]]) * np.cosh(t) * 0.05
    odds = special.logit(y.mean(1))[:, None] + (b - a) / variance * (grid - (a + b) / 2)
    losses = -special.log_expit(-odds) @ mass[0] - special.log_expit(odds) @ mass[1]
    risk = sr.excess_risk(truth, 0.4, 2000, learner=plug_in(), rng=0)
    assert_close(risk, losses.mean() + (mass * np.log(mass / mass.sum(0))).sum(), stats.sem(losses))
    # The estimate of a variance has a variance only past four degrees of freedom.
    assert np.isnan(risk.asymptotic) == (freedom == 3)


def test_a_score_with_no_variance_has_no_theory():
    with pytest.raises(ValueError, match="tails are too heavy"):
        sr.asymptotic_risk(classes(stats.t(3), stats.t(3, 3)), 0.4, 100, learner=plug_in())


@slow
@pytest.mark.parametrize(
    ("features", "loss"), [(2, "log"), (3, "log"), (5, "log"), (2, "zero_one"), (3, "zero_one")]
)
def test_one_covariance_for_classes_that_have_two(features, loss):
    """From labels alone the limit has the pooled covariance. With two features a class is thin."""
    roots = np.random.default_rng(features).normal(0, 0.4, (2, features, features))
    own = (roots + np.eye(features)) @ (roots + np.eye(features)).mT
    means, weights = np.outer([0, 2], np.full(features, features**-0.5)), np.array([0.35, 0.65])
    truth = sr.GaussianMixture(2, features, "full")
    theta = {"weights": weights, "means": means, "covariances": own}
    x, _ = truth.sample(theta, 200_000, rng=0)

    def log_proba(covariances):
        laws = map(stats.multivariate_normal, means, covariances, strict=True)
        return special.log_softmax(np.log(np.c_[weights]) + [law.logpdf(x) for law in laws], 0)

    log_p, log_q = log_proba(own), log_proba([np.tensordot(weights, own, 1)] * 2)
    regret = (np.exp(log_p) * (log_p - log_q)).sum(0)
    if loss == "zero_one":
        regret = np.exp(log_p.max(0)) - np.exp(np.choose(log_q.argmax(0), log_p))
    options = {"loss": loss, "learner": plug_in(sr.GaussianMixture(2, features))}
    terms = sr.risk_terms(truth, theta, 1000, **options)
    assert terms.floor == pytest.approx(regret.mean(), abs=4 * stats.sem(regret))
    assert_close(sr.excess_risk(truth, theta, 1000, **options, rtol=0.02, rng=0), terms.risk)


class Cells(sr.Model):
    """Two discrete features that depend on each other, as a table that x indexes."""

    bounds, classes = {"p": (0, 1)}, (0, 1)
    chances = np.random.default_rng(0).dirichlet(np.ones(6), 2).reshape(2, 2, 3)

    def logpdf(self, theta, x, y):
        own = self.chances[y, x[..., 0].astype(int), x[..., 1].astype(int)]
        return np.log(np.where(y == 1, theta["p"], 1 - theta["p"]) * own)

    def draw(self, theta, size, rng):
        y = (rng.random(size) < theta["p"]) * 1
        cell = rng.multinomial(1, self.chances.reshape(2, 6)[y]).argmax(1)
        return np.column_stack(np.divmod(cell, 3)), y


def test_naive_bayes_on_features_that_are_not_independent():
    truth = np.reshape([0.6, 0.4], (2, 1, 1)) * Cells.chances
    limit = truth.sum(2, keepdims=True) * Cells.chances.sum(1, keepdims=True)
    learner = plug_in(sr.NaiveBayes(2, [2, 3]))
    risk = sr.excess_risk(Cells(), 0.4, [10**4, 10**12], learner=learner, rng=0)
    assert risk.asymptotic[1] == pytest.approx(log_risk(truth, np.log(limit)))
    assert_close(risk, risk.asymptotic, 1e-6)


class Blurred(sr.Model):
    """A real label whose feature is noisier than `AdditiveGaussian` allows."""

    bounds = {"mu": (-3, 3)}

    def logpdf(self, theta, x, y):
        return stats.norm.logpdf(y) + stats.norm.logpdf(x, y + theta["mu"], 2)

    def draw(self, theta, size, rng):
        y = rng.normal(size=size)
        return rng.normal(y + theta["mu"], 2), y


@pytest.mark.parametrize("make", [plug_in, pytest.param(sr.BayesMixture, marks=slow)])
def test_a_real_label(make):
    """From labels alone the rule is (x − mu) / 2, the best (x − mu) / 5; x has variance 5."""
    learner = make(sr.AdditiveGaussian())
    risk = sr.excess_risk(Blurred(), 0.5, [2000, 10**9], loss="squared", learner=learner, rng=0)
    assert risk.asymptotic[1] == pytest.approx(5 * 0.3**2, rel=1e-5)
    assert_close(risk, risk.asymptotic, 1e-5)


def test_a_custom_loss_has_the_terms_of_the_loss_that_it_copies():
    def loss(w, y):
        return (w - y) ** 2

    own, known = (
        sr.risk_terms(*TRUTH, 100, 200, loss=one, learner=plug_in())
        for one in (sr.CustomLoss(loss, bounds=(0, 1)), "squared")
    )
    for name in "floor", "bias", "variance":
        assert getattr(own, name) == pytest.approx(getattr(known, name), rel=1e-3)


def test_another_domain_under_a_wrong_model_is_named_in_the_learners_terms():
    shifted = sr.OtherDomain({"p": 0.7})
    learner = plug_in(believes={shifted: sr.OtherDomain(["weights"])})
    terms = sr.risk_terms(*TRUTH, 100, extra={shifted: 100}, learner=learner)
    assert terms.theta["weights_2"] == pytest.approx([0.3, 0.7])
    assert terms.theta["covariances"].item() == pytest.approx(0.45 + 0.55 * 1.5**2)
