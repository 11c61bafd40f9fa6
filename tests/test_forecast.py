"""`assess` without a model: its learners, its learning curve, its report and its plan."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.semi_supervised import LabelSpreading

import ssl_rates as sr
from ssl_rates.decisions.curve import PilotCurve
from ssl_rates.decisions.report import Assessment
from ssl_rates.sklearn import SemiSupervisedClassifier

PRICES = {"label_cost": 1, "unlabeled_cost": 0.01}
RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=900)
X = RNG.normal(size=(900, 10)) + 0.5 * (2 * Y[:, None] - 1)
NAMES = np.array(["no", "yes"])[Y]


class Means:
    """Normal classes of unit variance. Unlabeled rows are used as `use` says, and all is logged."""

    calls = []

    def __init__(self, use="em"):
        self.use = use

    def fit(self, x, y, x_unlabeled):
        self.calls.append((x, y, x_unlabeled))
        self.classes_, labeled = np.unique(y), np.c_[y] == np.unique(y)
        self.means = labeled.T @ x / labeled.sum(0)[:, None]
        for _ in range(10 if self.use == "em" else 0):
            shares = np.vstack([labeled, self.predict_proba(x_unlabeled)])
            self.means = shares.T @ np.vstack([x, x_unlabeled]) / shares.sum(0)[:, None]
        if self.use == "badly":
            self.means *= len(x) / (len(x) + len(x_unlabeled))
        return self

    def predict_proba(self, x):
        odds = np.exp(-np.square(x[:, None] - self.means).sum(2) / 2)
        return odds / odds.sum(1, keepdims=True)

    def predict(self, x):
        return self.classes_[self.predict_proba(x).argmax(1)]


def assess(*data, **options):
    return sr.assess(*data, **{"rng": 0, "progress": False} | options)


def wide(n, m, rng):
    y = rng.integers(2, size=n + m)
    x = rng.normal(size=(n + m, 40)) + 0.25 * (2 * y[:, None] - 1)
    return x[:n], y[:n], x[n:]


@pytest.fixture(scope="module")
def helped():
    return assess(*wide(60, 600, np.random.default_rng(0)), learner=Means())


def test_the_forecast_for_least_squares_covers_its_exact_risk():
    # With p normal features and an intercept, the risk is (1 + 1/n) (n − 2) / (n − p − 2).
    def risk(n):
        return (1 + 1 / n) * (n - 2) / (n - 12)

    class Squares:
        def fit(self, x, y):
            self.slopes = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]

        def predict(self, x):
            return np.c_[x, np.ones(len(x))] @ self.slopes

    rng, gain, ratios, hits = np.random.default_rng(0), risk(200) - risk(800), [], []
    for _ in range(30):
        x = rng.normal(size=(200, 10))
        report = assess(x, x.sum(1) + rng.normal(size=200), learner=Squares(), rng=rng)
        ratios.append(report.gain(800).estimate / gain)
        for estimate, truth in (report.gain(800), gain), (report.expected_loss(800), risk(800)):
            low, high = estimate.confidence_interval()
            hits.append(low < truth < high)
    assert 1 / 2 < np.median(ratios) < 2
    assert stats.binomtest(sum(hits), len(hits), 0.95, alternative="less").pvalue > 0.001


def test_a_breakdown_at_a_quarter_of_the_labels_does_not_inflate_the_gain():
    # With 49 features, fits to 50 labels have no bound on their loss. The risk is as above.
    rng, gain, ratios = np.random.default_rng(0), 198 / 149 - 798 / 749, []
    for _ in range(9):
        x = rng.normal(size=(200, 49))
        report = assess(x, x.sum(1) + rng.normal(size=200), learner=LinearRegression(), rng=rng)
        ratios.append(report.gain(800).estimate / gain)
    assert 1 / 2 < np.median(ratios) < 2


@pytest.mark.slow
def test_a_learner_that_repeats_noisy_labels_is_promised_next_to_nothing():
    # One neighbor has twice the noise's variance at any size, and a training loss of 0.
    rng, gains, lows = np.random.default_rng(0), [], []
    for _ in range(20):
        x, y = rng.normal(size=(200, 3)), rng.normal(size=200)
        gain = assess(x, y, learner=KNeighborsRegressor(1), rng=rng).gain(800)
        gains.append(gain.estimate)
        lows.append(gain.confidence_interval().low)
    assert np.median(gains) < 0.1 * 2
    assert np.median(lows) < 0.01 * 2


@pytest.mark.slow
def test_the_loss_is_covered_with_forty_labels_and_skewed_noise():
    # Least squares has the risk above for any noise of variance 1, here an exponential one.
    rng, hits = np.random.default_rng(0), 0
    for _ in range(150):
        x = rng.normal(size=(40, 3))
        y = x.sum(1) + rng.exponential(size=40)
        low, high = assess(x, y, learner=LinearRegression()).expected_loss().confidence_interval()
        hits += low < (1 + 1 / 40) * 38 / 35 < high
    assert stats.binomtest(hits, 150, 0.95, alternative="less").pvalue > 0.001


def test_verdict_rate_and_plan_agree_where_unlabeled_rows_help(helped):
    assert helped.verdict == "helps"
    now, label, row = helped.expected_loss([60, 61, 60], [600, 600, 601]).estimate
    assert now < helped.baseline == helped.expected_loss(60, 0).estimate
    assert helped.exchange_rate.estimate == pytest.approx((now - label) / (now - row))
    assert helped.gain(61).estimate == pytest.approx(now - label)
    plan = helped.plan(**PRICES, budget=50)
    n = np.arange(51)
    every = helped.expected_loss(60 + n, 600 + 100 * (50 - n)).estimate
    assert plan.m > 0
    assert plan.risk == pytest.approx(every.min())


def test_they_agree_where_unlabeled_rows_do_harm_or_nothing():
    hurt, idle = (assess(X[:60], Y[:60], X[60:], learner=Means(use)) for use in ("badly", None))
    assert (hurt.verdict, idle.verdict) == ("hurts", "undecided")
    for report in hurt, idle:
        assert report.exchange_rate.estimate == np.inf
        assert report.plan(label_cost=1, unlabeled_cost=0, budget=50).m == 0
    truth = -np.log(Means("badly").fit(X[:60], Y[:60], X[60:]).predict_proba(X)[np.arange(900), Y])
    low, high = hurt.expected_loss().confidence_interval()
    assert low < truth.mean() < high < 1.5 * low


def test_a_target_is_met_at_the_least_cost_or_is_out_of_reach(helped):
    target = helped.expected_loss(150).estimate
    plan = helped.plan(**PRICES, target_loss=target, max_unlabeled=0)
    assert (plan.n, plan.m) == (90, 0)
    with pytest.raises(ValueError, match=r"target_loss=0\.001 is out of reach"):
        helped.plan(**PRICES, target_loss=0.001)
    assert not helped.plan(**PRICES, budget=10_000).reliable


def test_intervals_widen_with_the_reach_and_sizes_broadcast(helped):
    low, high = helped.gain([60, 70, 200, 2000]).confidence_interval()
    assert high[0] == low[0] == 0
    assert (np.diff(high - low) > 0).all()
    losses = helped.expected_loss([[60], [600]], [0, 600, np.inf]).estimate
    assert (np.diff(losses, axis=0) < 0).all()
    assert (np.diff(losses, axis=1) < 0).all()
    assert pickle.loads(pickle.dumps(helped)).to_dict() == helped.to_dict()


def test_no_errors_in_a_pilot_do_not_promise_none():
    report = assess(X[:100] + 9 * Y[:100, None], Y[:100], learner=RidgeClassifier())
    assert report.baseline == report.plan(**PRICES, budget=50).cost == 0
    assert report.expected_loss().confidence_interval().high == pytest.approx(0.03, abs=0.005)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_labels_unit_only_scales_the_curve(unit):
    plain, scaled = (
        assess(X[:60, 1:], X[:60, 0] * u, learner=LinearRegression()).gain(200) for u in (1, unit)
    )
    expected = np.multiply(plain.confidence_interval(), unit**2)
    np.testing.assert_allclose(scaled.confidence_interval(), expected, rtol=1e-6)


@pytest.mark.parametrize(("target", "reliable"), [(0.36, True), (0.32, False)])
def test_a_target_that_may_be_under_the_floor_is_no_reliable_plan(target, reliable):
    def curves(n, m):
        return np.linspace(0.27, 0.33, 201) + 5 / n

    report = Assessment(None, PilotCurve(50, 0, lambda n, m: 0.3 + 5 / n, curves), "log")
    plan = report.plan(label_cost=1, target_loss=target)
    assert plan.reliable is reliable
    low = np.ceil(5 / (target - 0.2715))  # at the least floor of the 95% interval
    assert f"(95% interval {low:.0f} to {'159' if reliable else 'no limit'})" in plan.notes[1]


def test_a_real_label_that_a_csv_reader_left_as_text():
    y = X[:200, 0].round(1)
    text = pl.DataFrame({"x": X[:200, 1], "y": y}).with_columns(pl.col("y").cast(str))
    got = assess(text, "y", learner=LinearRegression())
    assert got.baseline == assess(X[:200, 1:2], y, learner=LinearRegression()).baseline


def test_any_curve_makes_a_report():
    def theory(n, m):
        return 0.3 + 2 / (n + 0.1 * m)

    curve = PilotCurve(50, 500, theory, lambda n, m: theory(n, m) * np.linspace(0.9, 1.1, 41))
    report = Assessment(None, curve, "log")
    assert report.exchange_rate.estimate == pytest.approx(10, rel=0.01)
    assert curve.worth(50, 500).estimate == pytest.approx(50)
    assert report.gain(150).confidence_interval(0.5) == pytest.approx((0.0095, 0.0105))
    assert report.verdict == "helps"
    assert report.plan(label_cost=1, unlabeled_cost=0.2, budget=100).n == 100


def test_what_needs_a_model_says_so(helped):
    for ask in (
        lambda: helped.passed,
        lambda: helped.p_values,
        lambda: helped.forecast(100, 0),
        lambda: helped.plan(**PRICES, target=0.01),
    ):
        with pytest.raises(ValueError, match="needs a parametric model"):
            ask()


def test_a_learner_never_sees_a_held_out_row_its_copy_or_its_group():
    # The label is noise that only the group knows, so anything below log 2 is a leak.
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 5)).repeat(3, 0), rng.integers(2, size=60).repeat(3)
    near, forest = x + 0.01 * rng.normal(size=x.shape), ExtraTreesClassifier(3)
    assert assess(near, y, learner=forest, loss="zero_one").baseline < 0.15
    for rows, groups in (x, None), (near, np.arange(180) // 3):
        assert assess(rows, y, learner=forest, loss="zero_one", groups=groups).baseline > 0.35


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_pipeline_gets_the_table_as_given_and_is_left_as_it_was(frame):
    label = [name if i < 60 else None for i, name in enumerate(NAMES.tolist())]
    table = frame({"<b>x</b>": X[:, 0], "side": np.where(X[:, 1] > 0, "l", "r"), "y": label})
    encoder = FunctionTransformer(lambda rows: np.c_[rows["<b>x</b>"], rows["side"] == "l"])
    pipeline = make_pipeline(encoder, LogisticRegression())
    report = assess(table, "y", learner=pipeline)
    assert not hasattr(pipeline[-1], "coef_")
    plain = pipeline.fit(table[["<b>x</b>", "side"]][:60], NAMES[:60])
    np.testing.assert_allclose(report.learner[-1].coef_, plain[-1].coef_)
    assert (report.verdict, report.m, report.gain(m=10**6).estimate) == ("undecided", 840, 0)
    assert "0.1% of the uniform" in " ".join(repr(report).split())
    assert "<b>x" not in report._repr_html_()


def test_a_pipeline_may_read_what_the_stack_cannot():
    texts = pd.Series([f"{name} thanks {i}" for i, name in enumerate(NAMES[:40])])
    learner = make_pipeline(CountVectorizer(), MultinomialNB())
    for x in texts, texts.tolist():
        assert assess(x, Y[:40], learner=learner, loss="zero_one").baseline < 0.1


@pytest.mark.parametrize(
    "learner",
    [
        make_pipeline(StandardScaler(), LabelSpreading("knn")),
        make_pipeline(StandardScaler(), SemiSupervisedClassifier(unlabeled_weight=1)),
        sr.MaximumLikelihood(sr.GaussianMixture(2, 3), unlabeled_weight=1),
    ],
)
def test_semi_supervised_learners_get_the_unlabeled_rows(learner):
    data = X[:48, :3], NAMES[:48], X[48:200, :3]
    assert assess(*data, learner=learner).gain(m=0).estimate != 0
    assert assess(*data, learner=learner, semi_supervised=False).gain(m=0).estimate == 0


def test_a_learner_that_needs_every_class_gets_larger_parts_of_the_pilot():
    report = assess(X[:40], np.r_[1, 1, [0] * 38], learner=LogisticRegression())
    np.testing.assert_allclose(report.plot().containers[0].lines[0].get_xdata(), [32, 80 / 3, 20])
    plt.close("all")


def test_a_fully_labeled_pilot_hides_labels_to_judge_unlabeled_rows():
    Means.calls.clear()
    report = assess(*wide(200, 0, np.random.default_rng(0)), learner=Means())
    assert (report.verdict, report.m) == ("helps", 0)
    assert "would lower" in report.reason
    assert {(len(x), len(pool)) for x, _, pool in Means.calls if len(pool)} == {(50, 100)}


def test_labels_picked_class_by_class_are_said_to_differ_and_not_called_harm():
    rare = np.r_[np.flatnonzero(Y == 0)[50:], np.flatnonzero(Y == 1)[50:90]]
    picked = np.r_[np.flatnonzero(Y == 0)[:50], np.flatnonzero(Y == 1)[:50]]
    report = assess(X[picked], Y[picked], X[rare], learner=Means("badly"))
    assert report.verdict == "undecided"
    assert "rows differ" in repr(report)
    assert "rows differ" not in repr(assess(X[:100], Y[:100], X[100:], learner=Means("badly")))


@pytest.mark.slow
def test_rows_of_one_population_are_seldom_said_to_differ():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        y = (rng.random(500) < 0.3) * 1
        x = np.c_[rng.normal(size=(500, 4)) + y[:, None], rng.random((500, 6)) < 0.1]
        alarms += "rows differ" in repr(
            assess(x[:100], y[:100], x[100:], learner=Means(None), rng=rng)
        )
    assert stats.binomtest(alarms, 200, 0.01, alternative="greater").pvalue > 0.001


def test_the_plot_shows_both_curves_and_the_pilots_points(helped):
    ax = helped.plot()
    for line, m in zip(ax.lines[:2], (0, 600), strict=True):
        n, loss = line.get_data()
        assert np.interp(120, n, loss) == pytest.approx(helped.expected_loss(120, m).estimate, 0.01)
    np.testing.assert_allclose(ax.containers[0].lines[0].get_xdata(), [48, 30, 15])
    plt.close("all")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y[:60], {"loss": "hinge"}, "unknown"),
        (X[:60, 0], {"loss": "zero_one"}, "for a real label"),
        (Y[:60], {"learner": RidgeClassifier(), "loss": "log"}, "without predict_proba"),
        (Y[:60], {"learner": sr.GaussianMixture(2, 10)}, "goes in model="),
        (Y[:60], {"learner": Means(), "model": sr.GaussianMixture(2, 10)}, "does not go with"),
        (Y[:60], {"groups": np.arange(60) % 5}, "at least 8"),
        (Y[:60], {"task": "ranking"}, "task must be"),
        (NAMES[:60], {"learner": LinearRegression()}, "finite numbers"),
        (Y[:60], {"learner": LogisticRegression(alpha=-1)}, "failed on 48 labeled"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        assess(X[:60], y, **options)


@pytest.mark.slow
def test_the_default_learner_on_a_table_with_a_row_counter(capsys):
    rings = np.random.default_rng(0).normal(size=(540, 10)) * (1 + Y[:540, None])
    table = pd.DataFrame(rings).add_prefix("x").assign(y=np.r_[Y[:40], [np.nan] * 500])
    report = assess(table, "y", progress=True)
    assert "assess" in capsys.readouterr().err
    assert report.verdict == "helps"
    assert repr(report).startswith("Read 40 labeled and 500 unlabeled rows.")
    assert isinstance(report.learner, sr.StackedLearner)
    assert report.gain(m=5000).estimate == report.gain(m=10**9).estimate > 0
    counted = assess(table.reset_index(), "y", workers=2)
    assert "'index' (an identifier)" in repr(counted)
    np.testing.assert_allclose(pd.DataFrame(counted).loss, pd.DataFrame(report).loss)
