"""`assess(model=)`: its verdicts, its intervals and its result."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_wine

import ssl_rates as sr

MODEL = sr.GaussianMixture(2, 2)
THETA = {"weights": [0.35, 0.65], "means": [[0, 0], [2.5, 1]], "covariances": np.eye(2)}
X, Y = MODEL.sample(THETA, 660, rng=0)
PRICES = {"label_cost": 1, "unlabeled_cost": 0.01, "budget": 200}


def at_least(hits, share):
    """Whether the hits are consistent with a rate of `share` or more."""
    return stats.binomtest(int(np.sum(hits)), len(hits), share, alternative="less").pvalue > 0.001


@pytest.fixture(scope="module")
def true():
    return sr.assess(X[:60], Y[:60], X[60:], model=MODEL, rng=0, progress=False)


@pytest.fixture(scope="module")
def wrong():
    return sr.assess(np.exp(X[:60]), Y[:60], np.exp(X[60:]), model=MODEL, rng=0, progress=False)


def test_a_true_model_helps_and_its_numbers_are_the_theorys_at_the_fit(true):
    assert (true.verdict, true.passed, true.n, true.m) == ("helps", True, 60, 600)
    theta = true.learner.theta_
    assert true.exchange_rate.estimate == pytest.approx(sr.exchange_rate(MODEL, theta, 60, 600))
    n, m = [[60], [200]], [0, 1000, np.inf]
    forecast = true.forecast(n, m)
    np.testing.assert_allclose(forecast.estimate, sr.asymptotic_risk(MODEL, theta, n, m))
    low, high = forecast.confidence_interval()
    assert (low <= forecast.estimate).all()
    assert (forecast.estimate <= high).all()
    plan = sr.plan(MODEL, theta, n=60, m=600, **PRICES)
    assert (true.plan(**PRICES).n, true.plan(**PRICES).m) == (plan.n, plan.m)
    assert plan.m > 0


@pytest.mark.parametrize("name", ["forecast", "expected_loss", "gain"])
def test_an_estimate_is_a_table_with_its_interval(true, name):
    found = pickle.loads(pickle.dumps(getattr(true, name)([[100], [400]], [600, 5000])))
    table = pd.DataFrame(found)[["low", "estimate", "high"]].to_numpy().T.reshape(3, 2, 2)
    low, high = found.confidence_interval()
    np.testing.assert_array_equal(table, [low, found.estimate, high])
    inner = found.confidence_interval(0.5)
    assert (np.diff([low, inner.low, found.estimate, inner.high, high], axis=0) > 0).all()
    assert ("if the model is true" in repr(found)) == (name == "forecast")


def test_a_wrong_model_hurts_and_buys_no_unlabeled_rows(wrong):
    assert (wrong.verdict, wrong.passed) == ("hurts", False)
    assert wrong.learner.unlabeled_weight_ <= 0.1
    plan = wrong.plan(**PRICES, max_unlabeled=1000)
    assert (plan.n, plan.m) == (200, 0)
    assert "failed" in repr(plan)


@pytest.mark.slow
def test_the_baseline_is_the_held_out_loss_of_labels_alone():
    x, y = MODEL.sample(THETA, 6000, rng=1)
    result = sr.assess(
        x[:3000], y[:3000], x[3000:], loss="squared", model=MODEL, rng=0, progress=False
    )
    alone = sr.MaximumLikelihood(MODEL).fit(x[:3000], y[:3000])
    losses = (alone.predict_proba(x[:3000])[:, 1] - y[:3000]) ** 2
    # Out of sample the loss is higher only by a term of order 1 / n.
    assert result.baseline == pytest.approx(losses.mean(), abs=1 / 3000)


@pytest.mark.slow
def test_the_interval_narrows_as_the_root_of_the_pilots_size():
    widths = []
    for n in (400, 6400):
        x, y = MODEL.sample(THETA, 2 * n, rng=1)
        rate = sr.assess(x[:n], y[:n], x[n:], model=MODEL, rng=0, progress=False).exchange_rate
        widths.append(np.diff(np.log(rate.confidence_interval())).item())
    assert 2.5 < widths[0] / widths[1] < 8


@pytest.mark.parametrize("pool", [X[60:] + np.array([1.5, 0]), X[60:] * 2, X[60:][Y[60:] == 1]])
def test_a_pool_from_another_population_is_caught(pool):
    result = sr.assess(X[:60], Y[:60], pool, model=MODEL, rng=0, progress=False)
    assert not result.passed
    assert "another population" in result.reason
    assert result.learner.unlabeled_weight_ < 1


def test_a_fully_labeled_pilot_is_tested_by_hiding_labels():
    result = sr.assess(np.exp(X), Y, model=MODEL, rng=0, progress=False)
    assert (result.verdict, result.n, result.m) == ("hurts", 660, 0)
    means = [np.exp(X[k == Y]).mean(0) for k in (0, 1)]
    np.testing.assert_allclose(result.learner.theta_["means"], means)
    assert "hidden" in repr(result)


def test_order_units_labels_and_workers_change_nothing(true):
    order = np.random.default_rng(0).permutation(660)
    frame = pd.DataFrame(X * [1e-4, 1e6] + [0, 1e6], columns=["<b>x</b>", "$a_$"]).iloc[order]
    labels = pd.Series(np.array(["no", "yes"])[Y]).where(np.arange(660) < 60).iloc[order]
    with ThreadPoolExecutor(2) as pool:
        other = sr.assess(frame, labels, model=MODEL, rng=0, workers=pool.map, progress=False)
    assert other.verdict == true.verdict
    assert other.p_values == pytest.approx(true.p_values, rel=1e-6)
    assert other.learner.classes_.tolist() == ["no", "yes"]
    intervals = [result.exchange_rate.confidence_interval() for result in (other, true)]
    np.testing.assert_allclose(*intervals, rtol=1e-5)
    np.testing.assert_allclose(pd.DataFrame(other), pd.DataFrame(true), atol=1e-6)


@pytest.mark.parametrize(
    "seed",
    [
        lambda sequence=np.random.SeedSequence(1): sequence,  # noqa: B008
        lambda: np.random.PCG64(1).jumped(),
        lambda: np.random.RandomState(1),
    ],
)
def test_every_kind_of_seed_repeats_its_result(seed):
    one, two = (sr.assess(X[:60], Y[:60], model=MODEL, rng=seed()) for _ in range(2))
    assert repr(one) == repr(two)


@pytest.mark.parametrize(("loss", "cost"), [("log", np.log(21)), ("zero_one", 1)])
def test_a_class_with_one_label_counts_in_the_held_out_loss(loss, cost):
    """The other 19 rows are plain to see. Succession gives a class not yet seen 1 chance in 21."""
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(19) % 2, 2, rng.integers(3, size=200)]
    x = rng.normal(size=(220, 2)) + 12 * np.eye(3, 2)[y]
    result = sr.assess(x[:20], y[:20], x[20:], model=sr.GaussianMixture(3, 2), loss=loss, rng=0)
    assert result.baseline == pytest.approx(cost / 20, rel=1e-3)


def test_the_report_says_when_a_slight_weight_stands_in_for_labels_alone():
    x = np.column_stack([X, np.arange(660) > 640])
    result = sr.assess(x[:60], Y[:60], x[60:], model=sr.GaussianMixture(2, 3), rng=0)
    assert "cannot be fitted alone" in " ".join(repr(result).split())
    assert 0 < pd.DataFrame(result).unlabeled_weight[0] < 0.01


def test_hidden_labels_show_wrong_labels_that_the_few_shown_do_not():
    x, y = MODEL.sample({**THETA, "means": [[0, 0], [5, 0]]}, 440, rng=0)
    y ^= np.arange(440) < 22
    results = [sr.assess(x, y, model=MODEL, rng=seed) for seed in range(5)]
    assert [result.verdict for result in results] == ["hurts"] * 5


def test_classes_far_apart_have_a_rate_of_one_within_its_interval():
    x = X + 20 * Y[:, None]
    rate = sr.assess(x[:60], Y[:60], x[60:], model=MODEL, rng=0).exchange_rate
    low, high = rate.confidence_interval()
    assert low == rate.estimate == 1 <= high


def test_unlabeled_rows_cannot_help_a_logistic_model():
    result = sr.assess(X[:60], Y[:60], X[60:], model=sr.LogisticModel(2), rng=0, progress=False)
    assert result.verdict != "helps"
    assert result.exchange_rate.estimate == np.inf


def test_real_labels():
    model = sr.AdditiveGaussian()
    x, y = model.sample([0, 1], 1100, rng=0)
    result = sr.assess(x[:100], y[:100], x[100:] + 1, model=model, loss="squared", rng=0)
    assert result.verdict == "hurts"
    assert result.baseline == pytest.approx(0.5, abs=4 * 0.5 * np.sqrt(2 / 100))  # Var(Y | X)


def test_the_result_shows_itself(wrong, capsys):
    assert "hurts" in repr(wrong)
    assert "<table>" in wrong._repr_html_()
    points = wrong.plot().containers[0].lines[0].get_ydata()
    np.testing.assert_allclose(points, pd.DataFrame(wrong).change[1:])
    plt.close("all")
    sr.assess(X[:20], Y[:20], X[20:60], model=MODEL, rng=0, progress=True)
    assert "assess" in capsys.readouterr().err


def test_a_verdict_that_the_held_out_loss_belies_is_explained_in_words_and_in_the_plot(wrong):
    def texts(report):
        (caption,) = report.plot().texts
        plt.close("all")
        return [" ".join(text.split()) for text in (repr(report), caption.get_text())]

    x, y = load_wine(return_X_y=True)
    labeled, rest = np.split(np.random.default_rng(2).permutation(len(y)), [60])
    wine = sr.assess(x[labeled], y[labeled], x[rest], model=sr.GaussianMixture(3, 13), rng=0)
    assert wine.verdict == wrong.verdict == "hurts"
    assert wine.to_dict()["change"][-1] < 0 < wrong.to_dict()["change"][-1]
    for text in texts(wine):
        assert f"{wine.reason} The held-out loss falls all the same" in text
    for text in texts(wrong):
        assert wrong.reason in text
        assert "all the same" not in text


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.zeros(660), {}, "two or more classes"),
        (X[:, 0], {"model": None, "task": "classification"}, "too many to be classes"),
        (Y, {"loss": "hinge"}, "unknown loss"),
        (Y, {"workers": 0}, "workers"),
        (None, {"model": MODEL}, "at least 2 labeled rows"),
        (Y, {"model": sr.GaussianMixture(3, 2)}, r"no labeled row of the class\(es\) \[2\]"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises(ValueError, match=message):
        sr.assess(X, y, **{"model": MODEL} | options)


@pytest.mark.slow
def test_a_users_model_gives_the_same_result_in_other_processes():
    model = sr.MixtureModel(
        lambda mu: {"a": (0.5, stats.norm(-mu)), "b": (0.5, stats.norm(mu))}, bounds={"mu": (-4, 4)}
    )
    x, y = model.sample(-1.0, 440, rng=0)
    one, two = (sr.assess(x[:40], y[:40], x[40:], model=model, rng=0, workers=k) for k in (1, 2))
    assert repr(one) == repr(two)
    low, high = one.exchange_rate.confidence_interval(0.999)
    assert low < sr.exchange_rate(model, -1.0, 40, 400) < high


@pytest.mark.slow
@pytest.mark.parametrize("name", ["breast cancer, 10 means", "log-normal"])
def test_the_default_is_safe_on_a_table_and_keeps_the_gain_on_its_twin(name):
    from pilot_study import study

    full, default, verdicts = study(name, twin=False, pilots=20)
    assert full.mean() > 0.05
    assert default.mean() < 0.01 + 2 * stats.sem(default)
    assert at_least(verdicts == "hurts", 0.7)
    assert at_least(verdicts != "helps", 0.95)
    full, default, verdicts = study(name, twin=True, pilots=30)
    lost = default - 0.85 * full
    assert lost.mean() < 2 * stats.sem(lost) < -0.5 * full.mean()
    assert at_least(verdicts == "helps", 0.7)
    assert at_least(verdicts != "hurts", 0.9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unequal spread", "randhie"])
def test_the_exchange_rates_interval_covers_the_truth(name):
    from pilot_study import coverage

    rate, low, high = coverage(name, pilots=50)
    assert at_least((low <= rate) & (rate <= high), 0.95)


@pytest.mark.slow
def test_the_intervals_of_a_large_model_cover_though_they_rest_on_few_refits():
    model, hits = sr.GaussianMixture(10, 16), []
    theta = {"weights": [0.1] * 10, "means": 4 * np.eye(10, 16, -1), "covariances": np.eye(16)}
    truths = sr.exchange_rate(model, theta, 160, 1600), sr.asymptotic_risk(model, theta, 160, 1600)
    for seed in range(12):
        x, y = model.sample(theta, 1760, rng=seed)
        result = sr.assess(x[:160], y[:160], x[160:], model=model, rng=seed, progress=False)
        for truth, found in zip(truths, (result.exchange_rate, result.forecast()), strict=True):
            low, high = found.confidence_interval()
            hits.append(low <= truth <= high < 2 * low)
    assert at_least(hits, 0.95)


def test_the_expected_loss_covers_that_of_fits_to_more_labels():
    x_test, y_test = MODEL.sample(THETA, 50_000, rng=99)

    def loss(n, seed):
        fit = sr.MaximumLikelihood(MODEL).fit(*MODEL.sample(THETA, n, rng=seed))
        return -fit.logpdf(x_test, y_test).mean()

    small, large = np.array([[loss(n, 100 + seed) for seed in range(40)] for n in (100, 800)])
    covered, gains = [], []
    for seed in range(12):
        x, y = MODEL.sample(THETA, 400, rng=seed)
        report = sr.assess(x[:100], y[:100], x[100:], model=MODEL, rng=0)
        low, high = report.expected_loss(800, 0).confidence_interval()
        covered.append(low < large.mean() < high)
        gains.append(np.diff(report.gain([100, 800], 0).estimate).item())
    assert stats.binomtest(sum(covered), 12, 0.95, alternative="less").pvalue > 0.001
    error = np.hypot(stats.sem(gains), stats.sem(small - large))
    assert abs(np.mean(gains) - (small - large).mean()) < 4 * error < np.mean(gains)


def test_a_plan_reaches_an_absolute_loss_or_says_that_it_cannot(true):
    target = true.expected_loss(10 * true.n).estimate
    best = true.plan(label_cost=1, target_loss=target)
    assert best.total_n == pytest.approx(10 * true.n, abs=1)
    with pytest.raises(ValueError, match="out of reach"):
        true.plan(label_cost=1, target_loss=target / 2)
