"""`plan` with other kinds of example."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_kinds import MODEL, THETA
from test_kinds_theory import LOGISTIC, SHIFT

import ssl_rates as sr

RIGHT = [[0.85, 0.15], [0.15, 0.85]]
KNOWN, UNKNOWN = sr.NoisyLabels(RIGHT), sr.NoisyLabels(RIGHT, known=False)
GOLD = sr.NoisyLabels(RIGHT, known=False, checked=True)
LAST_YEAR = sr.OtherDomain(SHIFT)

pytestmark = pytest.mark.filterwarnings("ignore::ssl_rates.AccuracyWarning")


def buy(extra_cost, case=(MODEL, THETA), **options):
    options = {"label_cost": 5, "unlabeled_cost": 0.01, "calibrate": False} | options
    return sr.plan(*case, extra_cost=extra_cost, **options)


@pytest.mark.parametrize("kind", [KNOWN, UNKNOWN, LAST_YEAR], ids=repr)
@pytest.mark.parametrize("loss", ["log", "zero_one"])
def test_plans_match_brute_force(kind, loss):
    options = {"unlabeled_cost": 0.7, "loss": loss, "n": 4, "extra": {kind: 9}}
    best = buy({kind: 1.9}, budget=103, **options)
    n, m, other = np.mgrid[:21, :148, :55]
    cost = n * 5 + m * 0.7 + other * 1.9
    n, m, other, cost = (values[cost <= 103] for values in (n, m, other, cost))
    risk = best.forecast(n + 4, m, extra={kind: other + 9})
    assert best.cost == best.n * 5 + best.m * 0.7 + best.extra[kind] * 1.9 <= 103
    assert best.total_extra == {kind: best.extra[kind] + 9}
    assert best.risk == pytest.approx(risk.min(), rel=1e-10)
    cheapest = buy({kind: 1.9}, target=1.2 * best.risk, **options)
    assert cheapest.cost == pytest.approx(cost[risk <= 1.2 * best.risk].min())


def test_only_unknown_noise_needs_true_labels():
    known, unknown = (buy({kind: 0.05}, budget=1000) for kind in (KNOWN, UNKNOWN))
    assert known.n == 0
    assert known.risk == pytest.approx(
        sr.asymptotic_risk(MODEL, THETA, 0, known.m, extra=known.extra), rel=1e-3
    )
    assert 10 < unknown.n < 30
    # With the law of what is seen known, crowd labels name the classes no better than bare rows.
    assert unknown.forecast(3, extra={UNKNOWN: 10**12}) == pytest.approx(
        unknown.forecast(3, 10**12), rel=1e-6
    )


def test_unknown_noise_gives_a_regression_a_rival():
    assert buy({UNKNOWN: 0.05}, LOGISTIC, budget=2000).n > 10
    assert buy({KNOWN: 0.05}, LOGISTIC, budget=2000).n == 0


def test_a_gold_subset_stands_in_for_labels():
    best = buy({UNKNOWN: 0.05, GOLD: 5}, budget=1000, unlabeled_cost=0.05)
    assert best.n == 0
    assert best.extra[GOLD] > 10


@pytest.mark.parametrize("kind", [KNOWN, UNKNOWN, LAST_YEAR], ids=repr)
def test_break_even_price_is_where_the_plan_changes(kind):
    options = {"budget": 5000, "unlabeled_cost": 0.2}
    price = buy({kind: 0.05}, **options).break_even_prices[kind]
    assert buy({kind: 0.95 * price}, **options).extra[kind] > 20
    assert buy({kind: 1.02 * price}, **options).extra[kind] == 0


def test_break_even_price_against_labels_alone_is_the_exchange_rate():
    best = buy({KNOWN: 0.05}, budget=5000, max_unlabeled=0)
    rate = sr.exchange_rate(MODEL, THETA, 1000, kind=KNOWN)
    assert best.break_even_prices[KNOWN] == pytest.approx(5 / rate, rel=2e-3)  # for a whole example


def test_a_kept_label_is_paid_for():
    near = sr.SelectiveLabels(lambda x, proba: np.abs(x - 0.6) < 0.3)
    kept = np.diff(stats.norm.cdf([0.3, 0.9], [[0], [2]]))[:, 0] @ [0.3, 0.7]
    best = buy({near: 0.5}, budget=5000, unlabeled_cost=0.5)
    assert best.extra[near] > 1000
    spent = 5 * best.n + 0.5 * best.m + (0.5 + 5 * kept) * best.extra[near]
    assert best.cost == pytest.approx(spent, rel=1e-8)
    dearer = buy({near: 1.02 * best.break_even_prices[near]}, budget=5000, unlabeled_cost=0.5)
    assert dearer.extra[near] == 0


def test_free_capped_owned_and_useless_kinds():
    assert buy({LAST_YEAR: 0}, budget=500, max_extra={LAST_YEAR: 300}).extra == {LAST_YEAR: 300}
    assert "set max_extra" in repr(buy({KNOWN: 0}, budget=500))
    owned = buy(None, budget=500, extra={KNOWN: 300})
    assert (owned.n, owned.extra, owned.total_extra) == (0, {KNOWN: 0}, {KNOWN: 300})
    apart = sr.OtherDomain(THETA)
    useless = buy({apart: 0}, budget=500)
    assert (useless.extra[apart], useless.break_even_prices[apart]) == (0, 0)
    assert useless.risk == pytest.approx(buy(None, budget=500).risk)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"extra_cost": {KNOWN: -1}}, ValueError, r"extra_cost\[NoisyLabels.* must"),
        ({"extra_cost": [KNOWN]}, TypeError, "extra_cost must map"),
        ({"extra_cost": {"crowd": 1}}, TypeError, "a kind is an instance"),
        ({"extra": {KNOWN: 0.5}}, ValueError, r"extra\[NoisyLabels.* must"),
        ({"max_extra": {KNOWN: 5}}, ValueError, "extra_cost has no price"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        buy(**{"extra_cost": None, "budget": 100} | options)


def test_kinds_of_one_type_are_numbered_in_the_table():
    best = buy({UNKNOWN: 0.05, GOLD: 5}, budget=1000, unlabeled_cost=0.05)
    table = best.to_dict()
    assert table["NoisyLabels 1"] + table["NoisyLabels 2"] == [
        best.extra[UNKNOWN],
        best.extra[GOLD],
    ]


def test_display():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    best = pickle.loads(pickle.dumps(buy({UNKNOWN: 0.05, LAST_YEAR: 2}, budget=1000)))
    assert pd.DataFrame(best).loc[0, ["NoisyLabels", "OtherDomain"]].tolist() == [
        *best.extra.values()
    ]
    assert "OtherDomain" in best._repr_html_()
    with pytest.raises(ValueError, match="knows nothing of NoisyLabels"):
        best.forecast(5, extra={KNOWN: 1})
    curves = [line for line in best.plot(figure.subplots()).lines if len(line.get_xdata()) > 2]
    assert len(curves) == 4
    for line in curves:  # no share does better than the plan's, but for rounding to whole numbers
        assert line.get_ydata().min() == pytest.approx(best.risk, rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra_cost", "options"),
    [
        ({KNOWN: 0.5}, {"budget": 30, "unlabeled_cost": 0.3}),
        ({UNKNOWN: 0.05}, {"budget": 70, "unlabeled_cost": 0.05}),
        ({UNKNOWN: 0.05}, {"budget": 1000, "unlabeled_cost": 0.05}),
        ({UNKNOWN: 0.05}, {"target": 0.01, "unlabeled_cost": 0.05}),
        ({LAST_YEAR: 1}, {"budget": 60, "unlabeled_cost": 0.3}),
    ],
)
def test_simulated_risk_is_near_the_forecast(extra_cost, options):
    best = buy(extra_cost, calibrate=True, **options)
    check = best.simulate(rtol=0.03, rng=1, progress=False)
    assert best.reliable
    assert check.extra == best.total_extra
    assert check.estimate == pytest.approx(best.risk, rel=0.15)


@pytest.mark.slow
def test_a_learner_that_believes_noisy_labels_buys_only_enough_to_name_the_classes():
    believes = {KNOWN: sr.NoisyLabels(np.eye(2))}
    trusting = sr.MaximumLikelihood(MODEL, unlabeled_weight=1, believes=believes)
    options = {"budget": 1000, "unlabeled_cost": 0.05}
    assert buy({KNOWN: 0.05}, **options).extra[KNOWN] == 20_000
    best = buy({KNOWN: 0.05}, learner=trusting, **options)
    assert best.extra[KNOWN] < 200
    assert best.risk == pytest.approx(best.simulate(rtol=0.03, rng=1).estimate, rel=0.15)


@pytest.mark.slow
def test_first_order_is_checked_where_unknown_noise_is_weakly_identified():
    case = MODEL, THETA | {"weights": [0.05, 0.95], "means": [0, 0.7]}
    options = {"budget": 6000, "unlabeled_cost": 3}
    raw, best = (buy({UNKNOWN: 0.02}, case, calibrate=c, **options) for c in (False, True))
    simulated = best.simulate(rtol=0.02, rng=1, progress=False).estimate
    assert (raw.reliable, best.reliable) == (False, True)
    assert simulated < 0.9 * raw.risk
    assert simulated == pytest.approx(best.risk, rel=0.1)


def test_a_wrong_model_is_planned_for_with_two_other_kinds_at_most():
    trusting = sr.MaximumLikelihood(
        MODEL, unlabeled_weight=1, believes={KNOWN: sr.NoisyLabels(np.eye(2))}
    )
    with pytest.raises(ValueError, match="at most 2 extra kinds, not 3"):
        buy({KNOWN: 1, UNKNOWN: 1, LAST_YEAR: 1}, budget=100, learner=trusting)
