"""`unlabeled_weight="auto"`: its tests' levels, its parts, and the risk that it leaves."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

import ssl_rates as sr
from ssl_rates.data.faults import examine
from ssl_rates.learners import evidence, smooth_test
from ssl_rates.learners.evidence import Pilots, choose_weights, log_losses
from ssl_rates.losses.standard import LogLoss
from ssl_rates.models.rows import Rows
from ssl_rates.models.space import Thetas
from ssl_rates.simulation.alarms import Alarms
from ssl_rates.simulation.landscape import Landscape
from ssl_rates.simulation.sampler import Sampler
from ssl_rates.simulation.sources import Source
from ssl_rates.theory.belief import Belief
from ssl_rates.theory.population import Population

pytestmark = pytest.mark.usefixtures("quietly")
MODEL = sr.GaussianMixture(2, 2)
THETA = {"weights": [0.5, 0.5], "means": [[0, 0], [2.5, 0]], "covariances": np.eye(2)}


@pytest.fixture
def quietly():
    with np.errstate(all="ignore"):
        yield


def sets(count, *sizes, model=MODEL, theta=THETA, seed=0):
    """Labeled rows, unlabeled rows, and any more labeled ones; each set has its own."""
    rng, thetas = np.random.default_rng(seed), Thetas.of(*[model.space.parse(theta)] * count)
    rows = [model.generate_each(thetas, size, rng) for size in sizes]
    return [replace(part, y=part.y * (k != 1)) for k, part in enumerate(rows)]


def skewed(rows):
    return replace(rows, x=np.exp(0.6 * rows.x))


def auto(labeled, unlabeled, model=MODEL):
    return choose_weights(model, labeled, unlabeled, model.maximize, np.random.default_rng(0))


def weighed(labeled, unlabeled, model=MODEL):
    rng = np.random.default_rng(0)
    return Pilots.of(model, labeled, unlabeled, model.maximize, rng).weigh(rng)


def risk(fits, test, model=MODEL):
    return log_losses(model, fits.thetas, test).mean(1)


def at_most(hits, share):
    return stats.binomtest(int(hits.sum()), len(hits), share, alternative="greater").pvalue > 0.001


@pytest.mark.slow
def test_a_true_model_loses_little_to_full_weight_and_is_seldom_refitted():
    labeled, unlabeled, test = sets(600, 100, 1000, 1000)
    fitted = []

    def fit(labeled, unlabeled, near):
        fitted.append(len(labeled.counts))
        return MODEL.maximize(labeled, unlabeled, near)

    _, fits = choose_weights(MODEL, labeled, unlabeled, fit, np.random.default_rng(0))
    lost = risk(fits, test) - risk(MODEL.maximize(labeled, unlabeled), test)
    assert lost.mean() < 0.05 * sr.asymptotic_risk(MODEL, THETA, 100, 1000) + 2 * stats.sem(lost)
    assert sum(fitted) < 4 * 600


def test_a_wrong_model_does_no_worse_than_labels_alone():
    labeled, unlabeled, test = map(skewed, sets(40, 40, 400, 1000))
    alone = risk(MODEL.maximize(labeled, unlabeled.scaled(0.0)), test)
    assert np.mean(risk(MODEL.maximize(labeled, unlabeled), test) - alone) > 0.1
    lost = risk(auto(labeled, unlabeled)[1], test) - alone
    assert lost.mean() < 0.004 + 2 * stats.sem(lost) < 0.02


@pytest.mark.slow
def test_classes_that_all_but_coincide_do_not_follow_the_noise_in_unlabeled_rows():
    model = sr.GaussianMixture(2, 4)
    theta = {**THETA, "means": 0.3 * np.eye(2, 4, -1), "covariances": np.eye(4)}
    labeled, unlabeled, test = sets(200, 40, 600, 1000, model=model, theta=theta)
    full = risk(model.maximize(labeled, unlabeled), test, model)
    gain = full - risk(auto(labeled, unlabeled, model)[1], test, model)
    assert gain.mean() > 2 * stats.sem(gain) > 0


def test_wrong_labels_are_caught_though_the_features_fit():
    labeled, unlabeled = sets(30, 200, 2000, theta={**THETA, "means": [[0, 0], [4, 0]]})
    labeled = replace(labeled, y=labeled.y ^ (np.arange(200) < 20))
    assert auto(labeled, unlabeled)[0].max() < 0.3


def counted(m, count, n=200):
    """Sets that share their rows: counts on the 27 cells of a discrete model."""
    model, rng = sr.NaiveBayes(2, [3, 3, 3]), np.random.default_rng(0)
    tables = np.array([[[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]] * 3)
    x = np.indices((3, 3, 3)).reshape(3, -1).T
    mass = [share * tables[range(3), k, x].prod(1) for k, share in enumerate([0.4, 0.6])]
    cells = np.tile(x, (2, 1)) * 1.0, np.repeat([0, 1], 27)
    labeled = Rows(*cells, rng.multinomial(n, np.ravel(mass), count) * 1.0)
    pool = Rows(x * 1.0, np.zeros(27, int), rng.multinomial(m, sum(mass), count) * 1.0)
    return labeled, pool, model


@pytest.mark.slow
def test_false_alarms_die_out_as_the_unlabeled_rows_grow():
    alarms = [np.mean(auto(*counted(m, 800))[0] < 1) for m in (400, 10**5, 10**12)]
    assert alarms[0] > 0.005 > alarms[1] >= alarms[2] == 0


def test_sets_that_are_picked_for_their_false_alarms_are_weighted_back():
    """Class 1's share of the labels strays further in the picked sets, but not once weighted."""
    truth = examine(sr.CastelliCover(), 0.3)
    population = Population(truth, LogLoss())
    belief = Belief(population, sr.MaximumLikelihood(truth.model))
    landscape = Landscape(belief, population.curve, np.array([40.0, 800.0]))
    sources = [Source(population, kind, size, 0, False) for kind, size in enumerate([40, 0])]
    with np.errstate(all="ignore"):
        alarms = Alarms(landscape, sources[0], seek=True)
        data, weight = Sampler(sources, []).draw(4000, np.random.default_rng(0), alarms)
    labels = (data[0].y == 0).sum(1)
    far = weight * (labels >= 19)
    assert far.mean() == pytest.approx(stats.binom.sf(18, 40, 0.3), abs=4 * stats.sem(far))
    assert weight.mean() == pytest.approx(1, abs=4 * stats.sem(weight))
    assert np.mean(labels >= 19) > 2 * far.mean()


def test_a_simulation_allows_for_the_false_alarms_that_it_cannot_meet():
    """60,000 training sets at m = 10⁵ put the risk 7% ± 4% over that at full weight."""
    model, theta = sr.GaussianMixture(2, 1), {"weights": [0.5, 0.5], "means": [0, 2.5]}
    learner = sr.MaximumLikelihood(model)
    risk = sr.excess_risk(model, theta | {"covariances": 1}, 100, 10**5, learner=learner, rng=0)
    assert risk.confidence_interval().high > 1.07 * risk.asymptotic
    assert "false alarms" in risk.notes[0]


@pytest.mark.parametrize("m", [10**6, 10**12])
@pytest.mark.parametrize(("model", "theta"), [(sr.AdditiveGaussian(), [0, 1]), (MODEL, THETA)])
def test_the_simulated_risk_of_a_true_model_vanishes_as_the_theory_says(model, theta, m):
    learner = sr.MaximumLikelihood(model)
    result = sr.excess_risk(model, theta, 50, m, learner=learner, replicates=100, rng=0)
    assert result.estimate == pytest.approx(result.asymptotic, abs=4 * result.standard_error)
    assert result.standard_error < 0.05 * result.asymptotic


def test_a_trillion_rows_do_not_drown_labels_that_plainly_disagree():
    labeled, unlabeled, model = counted(10**12, 10, n=500)
    swapped = np.where(labeled.x[:, 0] == 1, labeled.y, labeled.x[:, 0] // 2).astype(int)
    assert auto(replace(labeled, y=swapped), unlabeled, model)[0].max() < 1e-8


def test_each_set_gets_the_plain_fit_at_its_own_weight_whatever_its_batch_holds():
    labeled, unlabeled = sets(6, 40, 400)
    for rows in labeled, unlabeled:
        rows.x[1] = np.exp(rows.x[1])
        rows.counts[2] *= 0.73
    labeled.counts[3] *= labeled.y[3]  # one class
    labeled.counts[4], unlabeled.counts[5] = 0, 0
    weights, fits = auto(labeled, unlabeled)
    assert weights[1] < 0.1
    assert weights[[0, 2, 4, 5]].tolist() == [1, 1, 1, 1]
    assert not fits.faults
    plain = MODEL.maximize(labeled, unlabeled.scaled(weights))
    means = [np.delete(f.thetas["means"], 4, 0) for f in (fits, plain)]  # labels name the classes
    np.testing.assert_allclose(*means, atol=1e-4)


def test_a_weight_that_has_no_fit_is_never_chosen():
    def fit(labeled, unlabeled, near):
        heavy = np.flatnonzero(unlabeled.sizes > 60).tolist()
        return MODEL.maximize(labeled, unlabeled, near)._replace(faults=dict.fromkeys(heavy, "no"))

    weights, fits = choose_weights(MODEL, *sets(10, 40, 400), fit, np.random.default_rng(0))
    assert 400 * weights.max() < 60
    assert not fits.faults


@pytest.mark.parametrize(
    ("features", "n", "count"),
    [(2, 20, 150), pytest.param(30, 60, 50, marks=pytest.mark.slow)],
)
def test_the_p_values_keep_their_level_with_few_labels_for_each_feature(features, n, count):
    model = sr.GaussianMixture(2, features)
    theta = {**THETA, "means": 2.5 * np.eye(2, features, -1), "covariances": np.eye(features)}
    for p in weighed(*sets(count, n, 10 * n, model=model, theta=theta), model).p_values:
        assert at_most(p < 0.1, 0.1)


def test_the_estimate_for_a_wrong_model_is_unbiased_on_counts():
    """A count of many examples is dealt at random; dealt evenly, it would show no optimism."""
    labeled, unlabeled, model = counted(2000, 100)
    theta = {"weights": [0.4, 0.6], "probabilities": [[[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]] * 3}
    change = 200 * np.diff(sr.asymptotic_risk(model, theta, 200, [0, 2000])).item()
    estimates = weighed(labeled, unlabeled, model).if_wrong[-1]
    assert estimates.mean() == pytest.approx(change, abs=4 * stats.sem(estimates))
    assert 4 * stats.sem(estimates) < -change


def test_one_row_that_breaks_a_fold_does_not_pass_for_optimism():
    counts = (np.arange(50) % 5 == np.arange(5)[:, None]) * 1.0
    gaps = np.full((4, 5, 50), 0.1)
    gaps[1, :, 0], gaps[2, :, :20], gaps[3, :, :20] = 25, 2, 25
    expected = [5, 4.9 + 1, 3 + 20 * 2, 3 + 20 * 3]
    np.testing.assert_allclose(evidence._optimism(gaps, counts)[:, 0] * 9 / 8, expected)


def test_folds_hold_out_each_example_once_and_keep_every_class():
    y, counts = np.array([0, 1, 0, 2, 1, 0]), np.array([0.3, 7.5, 1e12, 1, 20, 0])
    rows = Rows.of(np.arange(6.0)[:, None], y, counts)
    held = evidence._deal(sr.GaussianMixture(3, 1), rows, np.random.default_rng(0))
    np.testing.assert_allclose(held.sum(0), counts * (y != 2))


def test_thinned_rows_keep_their_weight_and_their_law():
    x = np.linspace(0, 1, 10_000)
    rows = Rows(x[:, None], np.zeros(len(x), int), np.array([x, x < 0.005]) * 1.0)
    thin = evidence._thinned(rows, np.array([100, 100]))
    assert np.count_nonzero(thin.counts, axis=1).tolist() == [100, 50]
    np.testing.assert_allclose(thin.sizes, rows.sizes)
    np.testing.assert_allclose(thin.counts @ thin.x, rows.counts @ rows.x, rtol=1e-3)


@pytest.mark.parametrize("p", [1, 0.3, 1e-3, 1e-20])
def test_the_bayes_factor_is_its_integral(p):
    exact = integrate.quad(lambda k: k * p ** (k - 1), 0, 1)[0]
    assert evidence.bayes_factor(np.array(p)) == pytest.approx(exact, rel=1e-4)


def test_the_smooth_test_has_its_level_on_awkward_columns_and_sees_a_change_of_spread():
    rng = np.random.default_rng(0)

    def p_values(scale):
        shape = 1000, 530
        spread = rng.normal(size=shape) * np.where(np.arange(530) < 30, scale, 1)
        rare, rounded = rng.random(shape) < 0.003, 1 + 1e-15 * (np.arange(530) < 30) + 0 * spread
        values = np.stack([rng.standard_cauchy(shape), rare, rounded, 0 * spread, spread], 1)
        parts = np.split(values, [30], 2)
        sums = smooth_test.power_sums([(part, np.ones_like(part[:, 0])) for part in parts])
        return smooth_test.p_value(*sums, 6)

    null = p_values(1)
    assert at_most(null < 0.05, 0.05)
    assert at_most(null < 0.001, 0.001)
    assert np.median(p_values(3)) < 0.01


def test_many_unlabeled_rows_show_a_misfit_that_a_few_thousand_draws_would_not():
    rng = np.random.default_rng(0)
    y = (rng.random(30_000) < 0.4) * 1
    x = (3 * y + rng.normal(size=len(y)) * (1 + 0.5 * y))[:, None]
    found = weighed(Rows.of(x[:100], y[:100]), Rows.of(x[100:]), sr.GaussianMixture(2, 1))
    assert found.p_values[2] < 1e-4


def test_a_few_wrong_labels_make_the_full_fit_too_sure():
    rng, model = np.random.default_rng(0), sr.GaussianMixture(2, 4)
    y = rng.integers(2, size=(200, 440))
    x = rng.normal(size=(200, 440, 4)) + 1.75 * y[..., None]
    pool = Rows(x[:, 40:], 0 * y[:, 40:], np.ones((200, 400)))

    def rejected(labels):
        with np.errstate(all="ignore"):
            labeled = Rows(x[:, :40], labels, np.ones(labels.shape))
            return (Pilots.of(model, labeled, pool, model.maximize, rng).tests[0] < 0.05).sum()

    assert stats.binomtest(rejected(y[:, :40]), 200, 0.05, "greater").pvalue > 0.001
    assert rejected(y[:, :40] ^ (np.arange(40) < 3)) > 160
