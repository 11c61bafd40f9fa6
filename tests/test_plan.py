"""`plan`, against brute force, exact sums and simulation."""

import pickle
import warnings
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import ssl_rates as sr
from ssl_rates.decisions.frontier import MAX_COUNT, Market
from ssl_rates.decisions.purchase import choose
from ssl_rates.decisions.request import Request
from ssl_rates.numerics.checks import AccuracyWarning


def signed(weight=0.5):
    return sr.MixtureModel(
        lambda mu: {-1: (weight, stats.norm(-mu)), 1: (1 - weight, stats.norm(mu))},
        bounds={"mu": (-4, 4)},
    )


def normals(weights, means):
    classes, features = np.shape(means)
    theta = {"weights": weights, "means": means, "covariances": np.eye(features)}
    return sr.GaussianMixture(classes, features), theta


CASTELLI, ADDITIVE = (sr.CastelliCover(), 0.5), (sr.AdditiveGaussian(), [0.0, 0.3])
SIGNED, TWO = (signed(), 1.0), normals([0.4, 0.6], [[-1.0], [1.2]])
POISSON = (
    sr.MixtureModel(
        lambda a, b: {0: (0.5, stats.poisson(a)), 1: (0.5, stats.poisson(b))},
        bounds={"a": (0, 20), "b": (0, 20)},
    ),
    [2.0, 6.0],
)
VOTES = (
    sr.NaiveBayes(2, [2, 2, 2]),
    {
        "weights": [0.4, 0.6],
        "probabilities": [
            [[0.9, 0.1], [0.2, 0.8]],
            [[0.7, 0.3], [0.3, 0.7]],
            [[0.8, 0.2], [0.25, 0.75]],
        ],
    },
)
LOGISTIC = (
    sr.LogisticModel(1),
    {"mean": [0], "covariance": [[1]], "log_odds": 0.5, "coefficients": [2]},
)


def buy(case, price, **options):
    return sr.plan(*case, label_cost=1, unlabeled_cost=price, **options)


def every_purchase(label_cost, price, money):
    n, m = np.ogrid[: int(money / label_cost) + 2, : int(money / price) + 2]
    return n, m, n * label_cost + m * price


@pytest.mark.parametrize("case", [CASTELLI, ADDITIVE])
@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize("price", [0.1, 0.23, 0.34, 1.7])
def test_paper_models_follow_first_order(case, loss, price):
    best = buy(case, price, budget=200, loss=loss, n=3, m=10)
    n, m, cost = every_purchase(1, price, 200)
    risk = sr.asymptotic_risk(*case, n + 3, m + 10, loss=loss)
    assert best.reliable
    assert best.cost == cost[best.n, best.m] <= 200
    assert best.risk == pytest.approx(risk[best.n, best.m], rel=1e-12)
    assert best.risk == pytest.approx(risk[cost <= 200].min(), rel=1e-12)

    target = 1.21 * best.risk
    cheapest = buy(case, price, target=target, loss=loss, n=3, m=10)
    assert cheapest.risk <= target
    assert cheapest.cost == pytest.approx(cost[risk <= target].min())
    alone = sr.asymptotic_risk(*case, np.arange(5000) + 3, 10, loss=loss)
    assert cheapest.saving == pytest.approx((alone > target).sum() - cheapest.cost)


@pytest.mark.parametrize(
    ("case", "loss"),
    [(SIGNED, "log"), ((signed(0.45), 1.0), "squared"), (TWO, "zero_one"), (VOTES, "zero_one")],
)
def test_plans_match_brute_force_on_their_forecast(case, loss):
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        best = buy(case, 0.05, budget=50, loss=loss, calibrate=False)
        cheapest = buy(case, 0.05, target=1.5 * best.risk, loss=loss, calibrate=False)
    n, m, cost = every_purchase(1, 0.05, 50)
    risk = best.forecast(n, m)
    assert best.risk == pytest.approx(risk[cost <= 50].min(), rel=1e-9)
    assert cheapest.cost == pytest.approx(cost[risk <= 1.5 * best.risk].min())
    for axis in (0, 1):  # which the search relies on
        assert (np.diff(np.log(risk), axis=axis) < 1e-9).all()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    prices=st.tuples(*[st.sampled_from([0.1, 0.3, 0.7, 1.0, 1.1, 3.0])] * 2),
    tenths=st.integers(0, 400),
    cap=st.integers(0, 500),
    seed=st.integers(0, 100),
)
def test_search_needs_no_convexity(prices, tenths, cap, seed):
    steps = np.random.default_rng(seed).exponential(size=(2, 512)) ** 4
    first, second = steps.cumsum(1)

    def risk(counts):
        a, b = np.moveaxis(np.minimum(counts, 511).astype(int), -1, 0)
        return 1 / (1 + first[a]) + 1 / (1 + first[a] + second[b])

    market, budget = Market(risk, np.array(prices), np.array([511.0, cap])), tenths / 10
    every = np.stack(np.mgrid[:512, : cap + 1], -1)
    risks, costs = risk(every), market.cost(every)
    chosen = market.best(budget)
    assert market.cost(chosen) <= budget
    assert chosen[1] <= cap
    assert risk(chosen) == pytest.approx(least := risks[costs <= budget].min(), rel=1e-8)
    assert market.cost(market.cheapest(least)) == pytest.approx(costs[risks <= least].min())


def test_search_is_exact_for_a_million_labels():
    def risk(counts):
        return 1 / (counts[..., 0] + 1) + 3 / (1 + counts @ [1, 0.5])

    market, n = Market(risk, np.array([1, 0.37]), np.full(2, MAX_COUNT)), np.arange(10**6 + 1.0)
    least = risk(np.c_[n, np.floor((10**6 - n) / 0.37)]).min()
    assert risk(market.best(1e6)) == pytest.approx(least, rel=2e-9)


@pytest.mark.parametrize(
    ("loss", "exact"),
    [  # by one-dimensional integrals of the two-point posterior, for n = 1, 3, 10 and 20
        ("log", [0.1632413, 0.04678084, 9.314828e-4, 4.688249e-6]),
        ("zero_one", [0.1083123, 0.02842191, 5.343418e-4, 2.643448e-6]),
    ],
)
def test_floor_from_unknown_association(loss, exact):
    best = buy(SIGNED, 1e-4, budget=40, loss=loss)
    assert best.forecast([1, 3, 10, 20], 10**8) == pytest.approx(exact, rel=0.015)
    assert best.n >= 20


def on_curve(risk, **options):
    return choose(
        risk, Request.of(**{"label_cost": 1, "unlabeled_cost": 0.01} | options), loss="log"
    )


def test_a_kind_that_does_harm_is_not_bought():
    best = on_curve(lambda n, m: 1 / (1 + n) + m / (1 + n + m), budget=300.5)
    assert (best.n, best.m, best.saving, best.break_even_price) == (300, 0, 0, 0)
    with pytest.raises(ValueError, match="no model to simulate"):
        best.simulate()


@pytest.mark.parametrize("price", [0, 0.01])
def test_a_kind_with_a_best_amount_is_bought_up_to_it(price):
    def risk(n, m):
        return -2 + 2 / (1 + n + m / 2) + 0.05 * (m / (1 + n + m)) ** 2

    n, m = np.ogrid[:61, :6001]
    risks, costs = risk(n, m), n + price * m
    best = on_curve(risk, budget=60.9, unlabeled_cost=price)
    assert best.risk == risks[costs <= 60.9].min()
    assert 0 < best.m < 90
    cheapest = on_curve(risk, target=-1.95, target_name="target_loss", unlabeled_cost=price)
    assert cheapest.cost == pytest.approx(costs[risks <= -1.95].min())
    with pytest.raises(ValueError, match=r"target_loss=-2\.1 is out of reach"):
        on_curve(risk, target=-2.1, target_name="target_loss")


@pytest.mark.parametrize("seed", range(20))
def test_search_matches_brute_force_on_several_kinds(seed):
    rng = np.random.default_rng(seed)
    kinds = 3 + seed % 2
    prices = np.r_[1, rng.uniform(0.1 * kinds, 1.2, kinds - 1).round(2)]
    shares, budget = prices * rng.uniform(0.2, 2, (3, kinds)), rng.uniform(8, 200 / kinds**1.8)
    market = Market(lambda c: (1 / (1 + c @ shares.T)).sum(-1), prices, np.full(kinds, MAX_COUNT))
    every = np.stack(np.meshgrid(*(np.arange(budget // p + 1) for p in prices)), -1)
    risks, costs = market.risk(every), market.cost(every)
    least = risks[costs <= budget].min()
    assert market.risk(market.best(budget)) == pytest.approx(least, rel=1e-11)
    assert market.cost(market.cheapest(1.2 * least)) == pytest.approx(
        costs[risks <= 1.2 * least].min()
    )


def spread_out(variance):
    theta = {"weights": [0.6, 0.4], "means": [0, 3], "covariances": [1, variance]}
    return sr.GaussianMixture(2, 1, "diag"), theta


TIED = sr.MaximumLikelihood(sr.GaussianMixture(2, 1), unlabeled_weight=1)


def test_a_wrong_model_buys_no_unlabeled_rows_that_do_it_harm():
    best = buy(spread_out(2.25), 0.01, budget=500, learner=TIED)
    assert (best.n, best.m, best.break_even_price, best.reliable) == (500, 0, 0, True)
    assert best.risk == pytest.approx(0.010606 + 0.92305 / 500, rel=1e-3)  # by sums on a grid
    with pytest.raises(ValueError, match=r"out of reach.* below 0\.0106"):
        buy(spread_out(2.25), 0.01, target=0.01, learner=TIED)


@pytest.mark.slow
def test_a_model_that_is_a_little_wrong_buys_the_best_amount():
    case, n = spread_out(1.3), 100
    best = buy(case, 0, budget=n, learner=TIED)
    risks = sr.asymptotic_risk(*case, n, np.round(np.geomspace(1, 1e5, 60)), learner=TIED)
    assert best.n == n
    assert 10 < best.m < 10**4
    assert sr.asymptotic_risk(*case, n, best.m, learner=TIED) <= 1.001 * risks.min()
    assert best.risk == pytest.approx(best.simulate(rtol=0.03, rng=1).estimate, rel=0.15)


@pytest.mark.slow
def test_a_learner_may_need_names_that_the_truth_does_not():
    case = sr.CastelliCover(stats.norm(), stats.norm(2)), 0.4
    assert buy(case, 0.001, budget=100).n == 0
    best = buy(case, 0.001, budget=100, learner=TIED)
    assert 10 < best.n < 40
    assert best.risk == pytest.approx(best.simulate(rtol=0.03, rng=1).estimate, rel=0.15)


@pytest.mark.parametrize(("model", "weight"), [(TWO[0], 0), (sr.LogisticModel(1), 1)])
def test_rows_that_a_learner_ignores_are_worth_nothing(model, weight):
    learner = sr.MaximumLikelihood(model, unlabeled_weight=weight)
    best = buy(spread_out(2.25), 0, budget=2000, learner=learner)
    assert (best.n, best.m, best.break_even_price) == (2000, 0, 0)


def test_ignored_rows_do_not_lower_the_error_rate_on_discrete_features():
    learner = sr.MaximumLikelihood(VOTES[0], unlabeled_weight=0)
    with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
        best = buy(VOTES, 0.01, budget=60, loss="zero_one", learner=learner, calibrate=False)
    assert (best.n, best.m) == (60, 0)


def test_a_plan_at_a_partial_weight_follows_that_learners_theory_exactly():
    learner = sr.MaximumLikelihood(CASTELLI[0], unlabeled_weight=0.3)
    best = buy(CASTELLI, 0.1, budget=200, max_unlabeled=777, learner=learner)
    theory = sr.asymptotic_risk(*CASTELLI, best.n, best.m, learner=learner)
    assert best.risk == pytest.approx(theory, rel=1e-12)


def test_the_risk_of_a_wrong_naming_is_the_learner_s_own():
    model = SIGNED[0]
    positive = sr.BayesMixture(model, prior={"mu": stats.uniform(0, 4)})
    assert buy(SIGNED, 1e-4, budget=40, learner=positive).n == 0
    # A maximum takes the wrong name with chance Φ(−√n), and then loses E[2 x tanh x] = 2 nats.
    committed = buy(
        SIGNED, 1e-4, budget=40, learner=sr.MaximumLikelihood(model, unlabeled_weight=1)
    )
    assert committed.forecast(9, 10**9) == pytest.approx(2 * stats.norm.cdf(-3), rel=0.02)


def test_a_learner_with_no_theory_is_refused():
    with pytest.raises(TypeError, match="have a theory, not 'forest'"):
        buy(TWO, 0.1, budget=10, learner="forest")
    guarded = sr.MaximumLikelihood(sr.GaussianMixture(2, 1), unlabeled_weight="auto")
    with pytest.raises(ValueError, match="'auto' has no theory"):
        buy(spread_out(2.25), 0.1, budget=10, learner=guarded)


def test_floor_for_three_classes():
    """With the clusters known, the posterior lies on the six namings."""
    weights, means = np.array([0.2, 0.3, 0.5]), np.array([-2.5, 0.0, 3.0])
    case = normals(weights, means[:, None])
    orders, grid = np.array(list(permutations(range(3)))), np.linspace(-8, 9, 69)

    def table(x):
        return np.log(weights) + stats.norm.logpdf(x[..., None], means)

    x, y = (a.reshape(-1, 10) for a in case[0].sample(case[1], 10 * 80_000, rng=0))
    heights = np.take_along_axis(table(x), orders.T[y], 2).sum(1)
    posterior = np.exp(heights - logsumexp(heights, 1, keepdims=True))
    p = np.exp(table(grid)) * (grid[1] - grid[0])
    risks = np.log(p.ravel() / (posterior @ p.T[orders].mT.reshape(6, -1))) @ p.ravel()
    forecast = buy(case, 1e-4, budget=100).forecast(10, 10**10)
    assert forecast == pytest.approx(risks.mean(), abs=4 * stats.sem(risks), rel=0.1)
    assert stats.sem(risks) < 0.05 * risks.mean()


def test_naming_is_not_counted_twice_without_unlabeled_rows():
    n = np.array([10, 30, 100])
    forecast = buy((signed(), 0.4), 1e-3, budget=1000).forecast(n)
    assert forecast == pytest.approx(sr.asymptotic_risk(signed(), 0.4, n), rel=1e-9)


def test_no_labels_are_needed_against_a_rival_that_unlabeled_rows_rule_out():
    best = buy((signed(0.3), 1.0), 0.01, budget=100)
    assert best.n == 0
    assert best.risk == pytest.approx(best.simulate(rng=0).estimate, rel=0.05)


def test_merged_clusters_are_no_rival():
    model = sr.MixtureModel(
        lambda a, b, s: {0: (0.5, stats.norm(a, s)), 1: (0.5, stats.norm(b, s))},
        bounds={"a": (-6, 6), "b": (-6, 6), "s": (0.2, 5)},
    )
    best = buy((model, [-1, 1, 1]), 0.01, budget=1000)
    first_order = sr.asymptotic_risk(model, [-1, 1, 1], 12, 60)
    assert first_order <= best.forecast(12, 60) < 0.0320  # simulated, ± 0.0002


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("case", "price", "options"),
    [
        (SIGNED, 1e-4, {"budget": 15}),
        (SIGNED, 1e-4, {"budget": 200, "loss": "squared"}),
        (SIGNED, 1e-4, {"target": 1e-4}),
        ((signed(), 0.35), 0.1, {"budget": 120}),
        (POISSON, 1e-4, {"budget": 30}),
        (CASTELLI, 0.2, {"budget": 3}),
        ((sr.CastelliCover(), 0.001), 0.5, {"budget": 100}),
        ((sr.CastelliCover(), 0.01), 0.02, {"target": 0.002}),
        (ADDITIVE, 0.01, {"budget": 50}),
        slow(SIGNED, 1e-4, {"budget": 14, "loss": "zero_one"}),
        slow(TWO, 1e-4, {"budget": 30}),
        slow(TWO, 0.02, {"budget": 40}),
        slow(normals([0.3, 0.3, 0.4], [[0, 0], [3, 0], [0, 3.5]]), 1e-3, {"budget": 30}),
        slow(VOTES, 0.05, {"budget": 30}),
        slow(VOTES, 1e-4, {"budget": 60}),
        slow(LOGISTIC, 1e-4, {"budget": 60}),
    ],
)
def test_simulated_risk_is_near_the_forecast(case, price, options):
    best = buy(case, price, **options)
    check = best.simulate(rtol=0.03, rng=1, progress=False)
    assert (check.n, check.m) == (best.total_n, best.total_m)
    assert best.reliable
    assert check.estimate == pytest.approx(best.risk, rel=0.15)


def test_calibration_is_needed_near_a_bound_and_keeps_the_plan_optimal():
    case = sr.CastelliCover(), 0.01
    with pytest.warns(AccuracyWarning, match="bound"):
        raw = buy(case, 0.05, budget=100, calibrate=False)
    best = buy(case, 0.05, budget=100)
    assert not raw.reliable
    assert "may be off" in repr(raw)
    assert raw.risk > 1.5 * best.risk
    assert best.to_dict() == buy(case, 0.05, budget=100).to_dict()
    n, m, cost = every_purchase(1, 0.05, 100)
    assert best.risk == pytest.approx(best.forecast(n, m)[cost <= 100].min())
    assert best.forecast(10**6) == pytest.approx(sr.asymptotic_risk(*case, 10**6))


def test_a_large_model_on_a_small_budget_is_flagged():
    case = normals([0.3, 0.3, 0.4], 3 * np.eye(3, 20))
    with pytest.warns(AccuracyWarning, match="too small"):
        assert not buy(case, 0.5, budget=40).reliable
    best = buy(case, 1e-3, budget=2000)
    assert best.reliable
    assert 10 < best.n < 60


@pytest.mark.parametrize("case", [CASTELLI, ADDITIVE, SIGNED, TWO])
def test_break_even_price_is_where_the_plan_changes(case):
    price = buy(case, 0.01, budget=500).break_even_price
    assert buy(case, 0.95 * price, budget=500).saving > 0
    assert buy(case, 1.05 * price, budget=500).m == 0


def test_saving():
    best = buy(CASTELLI, 0.1, budget=100.01)  # an unlabeled row is a third of a label
    assert (best.n, best.m) == (0, 1000)
    assert best.saving == pytest.approx(334 - 100)
    assert best.break_even_price == pytest.approx(1 / 3)


@pytest.mark.parametrize("price", [0, 1e-4])
def test_useless_unlabeled_data_is_not_bought(price):
    best = buy(LOGISTIC, price, budget=200.5)
    assert (best.n, best.m, best.saving, best.break_even_price) == (200, 0, 0, 0)


def test_classes_that_coincide_need_labels():
    best = buy((signed(), 0.0), 1e-3, budget=30)
    assert (best.n, best.m) == (30, 0)
    assert best.risk == pytest.approx(1 / 60, rel=0.05)


def test_free_and_capped_unlabeled_data():
    free = buy(TWO, 0, budget=50)
    assert (free.n, free.m, free.cost) == (50, 10**9, 50)
    assert "max_unlabeled" in repr(free)
    assert buy(TWO, 0, budget=500, max_unlabeled=700, m=900).total_m == 1600
    capped = buy(CASTELLI, 0.1, budget=100, max_unlabeled=300)
    assert (capped.n, capped.m) == (70, 300)
    needed = buy(CASTELLI, 0, target=1.001e-4)  # the risk is 1 / m
    assert (needed.n, needed.m, needed.cost) == (0, 9991, 0)
    assert buy(CASTELLI, 0.1, budget=100, max_unlabeled=np.inf).m == 1000


def test_tiny_budgets_and_targets_already_met():
    below = buy(CASTELLI, 1e-3, budget=0.5)
    assert (below.n, below.m) == (0, 500)
    assert "below the price of one label" in repr(below)
    for nothing in (buy(TWO, 2, budget=0.9, n=300), buy(TWO, 0.1, target=0.1, n=300)):
        assert (nothing.n, nothing.m, nothing.cost, nothing.total_n) == (0, 0, 0, 300)
        assert nothing.risk == pytest.approx(sr.asymptotic_risk(*TWO, 300))
    with pytest.warns(AccuracyWarning, match="may be off"):
        assert np.isfinite(buy(TWO, 1, budget=0, calibrate=False).risk)


@pytest.mark.parametrize("case", [ADDITIVE, TWO, LOGISTIC])
@pytest.mark.parametrize(("label_cost", "price"), [(0.1, 1e-4), (0.3, 0.1), (1e-4, 7.0)])
@pytest.mark.parametrize("budget", [300.3, 1e9, 1e15])
def test_never_over_budget(case, label_cost, price, budget):
    best = sr.plan(*case, label_cost=label_cost, unlabeled_cost=price, budget=budget)
    assert type(best.n) is type(best.m) is int
    assert best.cost == best.n * label_cost + best.m * price <= budget
    n = np.floor(np.r_[0:100, np.linspace(0, budget / label_cost * (1 - 1e-12), 300)])
    others = best.forecast(n, np.floor((budget - n * label_cost) / price))
    assert best.risk <= others.min() * (1 + 1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of budget"),
        ({"budget": 10, "target": 0.1}, "exactly one of budget"),
        ({"budget": -1}, "budget must"),
        ({"budget": np.inf}, "budget must"),
        ({"target": 0}, "target must"),
        ({"target": 1e-40}, "out of reach"),
        ({"budget": 10, "label_cost": 0}, "label_cost must"),
        ({"budget": 10, "label_cost": np.nan}, "label_cost must"),
        ({"budget": 10, "unlabeled_cost": -0.1}, "unlabeled_cost must"),
        ({"budget": 10, "n": 10.5}, "n must"),
        ({"budget": 10, "m": -1}, "m must"),
        ({"budget": 10, "max_unlabeled": -1}, "max_unlabeled must"),
        ({"budget": 10, "loss": "hinge"}, "unknown loss"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        sr.plan(*CASTELLI, **{"label_cost": 1, "unlabeled_cost": 0.1, **options})


def test_units_of_the_features_do_not_matter():
    model, theta = TWO
    moved = {**theta, "means": 1e6 + 1e3 * np.array(theta["means"]), "covariances": [[1e6]]}
    first, second = buy(TWO, 0.01, budget=100), buy((model, moved), 0.01, budget=100)
    assert (first.n, first.m) == (second.n, second.m)
    assert first.risk == pytest.approx(second.risk, rel=1e-4)


@pytest.mark.parametrize(
    ("price", "options"),
    [(0.01, {"budget": 100}), (0, {"target": 1e-3}), (1, {"budget": 0, "n": 300})],
)
def test_display(price, options):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    best = pickle.loads(pickle.dumps(buy(TWO, price, **options)))
    assert pd.DataFrame(best).loc[0, "m"] == best.m
    assert "<table>" in best._repr_html_()
    ax = best.plot(figure.subplots())
    assert ax.lines[-1].get_xydata().tolist() == [[best.n, best.m]]
    assert ax.get_xlim()[1] > best.n
    assert ax.get_ylim()[1] > best.m


def test_a_plan_for_labels_alone_is_drawn_as_one_curve():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    best = sr.plan(*CASTELLI, label_cost=2, budget=400, n=100)
    curve, point = best.plot(figure.subplots()).lines
    bought, risk = curve.get_data()
    assert bought[0] < best.n == 200 < bought[-1]
    np.testing.assert_allclose(risk, 1 / (3 * (100 + bought)))
    assert point.get_xydata().tolist() == [[200, best.risk]]


def test_without_a_price_no_unlabeled_example_is_bought():
    model = sr.CastelliCover()  # whose risk from labels alone is 1/(3n)
    best = sr.plan(model, 0.5, label_cost=1, target=1 / 3001)
    assert (best.n, best.m) == (1001, 0)
    with pytest.raises(ValueError, match="max_unlabeled needs unlabeled_cost"):
        sr.plan(model, 0.5, label_cost=1, budget=10, max_unlabeled=100)
