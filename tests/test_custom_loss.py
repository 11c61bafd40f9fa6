"""Custom losses, held against the built-in ones and against decisions known in closed form."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, log_softmax

import ssl_rates as sr
from ssl_rates.losses.standard import as_loss

TWO = sr.CastelliCover()
THREE = sr.MixtureModel(
    lambda a, b: {
        "x": (0.2, stats.norm(a)),
        "y": (0.3, stats.norm(b, 1.5)),
        "z": (0.5, stats.norm(2)),
    },
    bounds={"a": (-3, 3), "b": (-3, 3)},
)
REAL = sr.AdditiveGaussian()
THETA = {TWO: 0.3, THREE: [-1, 0.5], REAL: [0.3, 2.0]}


def brier(w, y):
    return (w - (y == 1)) ** 2


def cross_entropy(w, y):
    return -np.log(w if y == 1 else 1 - w)


def logistic(w, y):
    return np.logaddexp(0, -w if y == 1 else w)


def squared_weights(w, y):  # not proper: the best w is proportional to the root of q
    return -np.log(w["xyz".index(y)] ** 2 / (w**2).sum(0))


TWINS = {
    "brier": (TWO, "squared", brier, {"bounds": (0, 1), "beta": 0.5}),
    "brier unbounded": (TWO, "squared", brier, {"bounds": (None, None)}),
    "brier in other units": (
        TWO,
        "squared",
        lambda w, y: (w / 1e6 - y) ** 2,
        {"bounds": (0, np.inf)},
    ),
    "brier for scalars": (TWO, "squared", lambda w, y: float(brier(w, y)), {"bounds": (0, 1)}),
    "cross entropy": (TWO, "log", cross_entropy, {"bounds": (0, 1), "beta": 1}),
    "logistic": (TWO, "log", logistic, {"bounds": (-np.inf, np.inf)}),
    "log vector": (THREE, "log", lambda w, y: -np.log(w["xyz".index(y)]), {"beta": 1}),
    "log, classes last": (THREE, "log", lambda w, y: -np.log(w[..., "xyz".index(y)]), {}),
    "log, not proper": (TWO, "log", lambda w, y: -np.log(w[y - 1] ** 2 / (w**2).sum(0)), {}),
    "brier vector for scalars": (
        THREE,
        "squared",
        lambda w, y: np.sum((w - np.equal(list("xyz"), y)) ** 2) / 2,
        {"beta": 0.5},
    ),
    "squared": (REAL, "squared", lambda w, y: (w - y) ** 2, {}),
    "squared, curved scale": (REAL, "squared", lambda w, y: (np.sinh(w) - y) ** 2, {}),
}


def laws(model, gap, replicates=40):
    """A law at each of 16 nodes, and replicates that differ from it by about `gap`."""
    rng, count = np.random.default_rng(0), len(model.labels) or 9
    log_p = log_softmax(2 * rng.normal(size=(count, 1, 16)), 0)
    log_q = log_softmax(log_p + gap * rng.normal(size=(count, replicates, 16)), 0)
    y = rng.normal(size=log_p.shape) if model is REAL else np.indices(log_p.shape)[0]
    return log_p, log_q, y


@pytest.mark.parametrize("name", TWINS)
def test_built_in_losses_written_as_custom_ones(name):
    model, built_in, function, options = TWINS[name]
    custom = sr.CustomLoss(function, **options)
    ours, theirs = as_loss(custom, model), as_loss(built_in, model)
    for gap, tolerance in [(2.0, 1e-8), (1e-3, 1e-5), (1e-5, 1e-3)]:
        log_p, log_q, y = laws(model, gap)
        a, b = (k.regret(log_p, k.decide(log_q, y), y) for k in (ours, theirs))
        assert a.shape == b.shape
        assert a.mean() == pytest.approx(b.mean(), rel=tolerance, abs=0)
    a, b = (sr.asymptotic_risk(model, THETA[model], 50, 200, loss=k) for k in (custom, built_in))
    assert a == pytest.approx(b, rel=1e-6)


@pytest.mark.parametrize("rows", [101, 5001])  # the search, and its table
@pytest.mark.parametrize(
    ("function", "bounds", "best"),
    [
        (brier, (0, 1), expit),
        (brier, (0.2, 0.7), lambda t: np.clip(expit(t), 0.2, 0.7)),
        (cross_entropy, (0, 1), expit),
        (logistic, (-np.inf, np.inf), lambda t: t),
        (logistic, (-1, np.inf), lambda t: np.maximum(t, -1)),
        (lambda w, y: np.exp(-w if y == 1 else w), (-np.inf, np.inf), lambda t: t / 2),
    ],
)
def test_decisions_are_exact(function, bounds, best, rows):
    t = np.r_[np.linspace(-30, 30, rows), -200, 200]
    log_q = log_softmax([t, 0 * t], 0)
    loss = sr.CustomLoss(function, bounds=bounds).for_model(TWO)
    decision = loss.decide(log_q, np.indices(log_q.shape)[0])[0]
    np.testing.assert_allclose(decision, best(t), rtol=1e-10, atol=1e-9)


def test_a_bound_that_holds_the_decision_takes_away_its_risk():
    # At θ = 1/2, p(1 | x) = x and its slope in θ is 4x(1 − x).
    hessian = 2 * integrate.quad(lambda x: (4 * x * (1 - x)) ** 2, 0.3, 1)[0]
    risk = sr.asymptotic_risk(TWO, 0.5, 1, loss=sr.CustomLoss(brier, bounds=(0.3, 1)))
    assert risk == pytest.approx(hessian / 8, rel=0.02)  # the integrand has a step


def test_linex_loss_on_a_normal_label():
    # With y | x ~ N(mean, s), the decision is mean − s/2, and the regret's curvature is 1.
    loss = sr.CustomLoss(lambda w, y: np.expm1(w - y) - (w - y))
    # At μ = 0, σ² = 1: s = 1/2 and ds/dσ² = 1/4, so the decision has slopes −1/2 and (x − ½)/4.
    expected = (1 / 4 + 2 * (2 + 1 / 4) / 16) / 2
    assert sr.asymptotic_risk(REAL, [0, 1], 1, loss=loss) == pytest.approx(expected, rel=1e-7)


def test_binding_is_idempotent_and_notices_a_changed_function():
    cost = [1.0]
    loss = sr.CustomLoss(lambda w, y: (cost[0] if y == 1 else 1) * brier(w, y), bounds=(0, 1))
    bound = loss.for_model(TWO)
    assert bound is not loss
    assert bound.for_model(TWO) is bound
    even = np.log(np.full((2, 600), 0.5)), np.indices((2, 600))[0]
    np.testing.assert_allclose(bound.decide(*even), 0.5)
    cost[0] = 3.0
    np.testing.assert_allclose(loss.for_model(TWO).decide(*even), 0.75)
    copied = pickle.loads(pickle.dumps(sr.CustomLoss(brier, bounds=(0, 1)).for_model(TWO)))
    np.testing.assert_allclose(copied.decide(*even), 0.5)


@pytest.mark.parametrize(
    ("model", "function", "options", "cause"),
    [
        (TWO, brier, {"bounds": (0, 1), "beta": 0.51}, r"largest that does is about 0\.5"),
        (TWO, cross_entropy, {"bounds": (0, 1), "beta": 1.01}, "largest that does is about 1"),
        (TWO, lambda w, y: -np.log(w[y - 1]), {"beta": 1.01}, "beta=1.01 does not hold"),
        (TWO, logistic, {"bounds": (None, None), "beta": 0.01}, "does not hold"),
        (REAL, lambda w, y: (w - y) ** 2, {"beta": 1e-3}, "no beta does"),
        (REAL, lambda w, y: (w - y) ** 2, {"beta": 1e-3, "bounds": (-9, 9)}, "no beta does"),
        (TWO, brier, {}, "give `bounds` for a number"),
        (TWO, lambda w, y: -np.log(w[y]), {}, r"one of \[1, 2\].*IndexError"),
        (TWO, lambda w: w, {"bounds": (0, 1)}, "TypeError"),
        (TWO, cross_entropy, {"bounds": (-1, 1)}, "not finite at w="),
        (TWO, lambda w, y: abs(w - (y == 1)), {"bounds": (0, 1)}, "jumps"),
        (TWO, lambda w, y: 1 - w[y - 1], {}, "jumps"),
        (TWO, lambda w, y: (w - y) ** 2, {"bounds": (0, 1)}, "the same whatever the label"),
        (TWO, lambda w, y: -w * y, {"bounds": (None, None)}, "bounded below"),
        (THREE, squared_weights, {}, "must be proper"),
        (TWO, lambda w, y: brier(w, y) + np.cos(40 * w), {"bounds": (0, 1)}, "local minimum|jumps"),
        (REAL, lambda w, y: abs(w - y), {}, "too rough"),
    ],
)
def test_a_faulty_loss_is_refused_by_cause(model, function, options, cause):
    with pytest.raises(ValueError, match=cause):
        sr.CustomLoss(function, **options).for_model(model)


def test_bad_options_are_refused():
    with pytest.raises(TypeError, match="callable"):
        sr.CustomLoss("log")
    with pytest.raises(ValueError, match="beta"):
        sr.CustomLoss(brier, beta=0)
    with pytest.raises(ValueError, match="low < high"):
        sr.CustomLoss(brier, bounds=(1, 0))
