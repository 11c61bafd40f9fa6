"""Lemma 5's bracket, against independent brackets and the classical capacity."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import rel_entr

import ssl_rates as sr

# A prior's Bayes risk and its predictor's worst case, from a separate program of exact sums.
REFERENCE = {1: (0.16993029801193, 0.16993029808428), 20: (0.01780247584038, 0.01780252575589)}


@pytest.mark.parametrize("n", REFERENCE)
def test_exact_bracket_meets_an_independent_one(n):
    result, (low, high) = sr.minimax_risk(sr.CastelliCover(), n), REFERENCE[n]
    assert result.lower <= high
    assert low <= result.upper < result.lower * (1 + 1e-4)
    assert result.atoms[[0, -1]].tolist() == [0, 1]
    assert result.weights.sum() == pytest.approx(1)
    assert result.plot().get_xlabel() == "theta"


def test_the_bracket_is_tight_where_the_hardest_prior_has_almost_no_weight():
    # Features that nearly give the label away leave little risk in the middle of the range.
    model = sr.CastelliCover(stats.bernoulli(0.01), stats.bernoulli(0.9))
    result = sr.minimax_risk(model, 60)
    assert result.weights.min() < 1e-5
    assert result.lower <= result.upper < result.lower * (1 + 1e-5)

    # The prior's Bayes risk and its predictor's worst case, by plain sums over k labels of class 1.
    def joint(t):
        return np.stack([np.outer(t, [0.99, 0.01]), np.outer(1 - t, [0.1, 0.9])], 1)

    k = np.arange(61)[:, None]
    q = np.tensordot(stats.binom.pmf(k, 60, result.atoms) * result.weights, joint(result.atoms), 1)

    def risk(t):
        p = joint(t)
        gaps = rel_entr(p, p.sum(1, keepdims=True) * (q / q.sum(1, keepdims=True))[:, None])
        return (stats.binom.pmf(k, 60, t) * gaps.sum((2, 3))).sum(0)

    assert result.weights @ risk(result.atoms) == pytest.approx(result.lower, rel=1e-8)
    assert risk(np.linspace(0, 1, 2001)).max() <= result.upper


def test_with_no_data_and_useless_features_it_is_one_bit():
    result = sr.minimax_risk(sr.CastelliCover(stats.norm(), stats.norm()), 0)
    assert [result.lower, result.upper] == pytest.approx([np.log(2)] * 2, rel=1e-5)


@pytest.mark.slow
def test_sampled_bracket_holds_the_exact_value_when_unlabeled_rows_are_useless():
    model = sr.CastelliCover(stats.bernoulli(0.5), stats.bernoulli(0.5))
    exact, sampled = sr.minimax_risk(model, 5), sr.minimax_risk(model, 5, 100, rng=0)
    assert sampled.lower - 4 * sampled.lower_error < exact.lower
    assert exact.upper < sampled.upper + 4 * sampled.upper_error < 1.15 * exact.upper


@pytest.mark.slow
def test_a_feature_that_is_only_noise_changes_nothing():
    def laws(p):
        return {1: (p, stats.norm([0, 0])), 2: (1 - p, stats.norm([2, 0]))}

    models = (
        sr.CastelliCover(stats.norm(), stats.norm(2)),
        sr.MixtureModel(laws, bounds={"p": (0, 1)}),
    )
    one, two = (sr.minimax_risk(model, 5, 20, rng=0) for model in models)
    assert abs(one.lower - two.lower) < 4 * np.hypot(one.lower_error, two.lower_error)
    assert abs(one.upper - two.upper) < 4 * np.hypot(one.upper_error, two.upper_error)


def test_refusals():
    with pytest.raises(ValueError, match="2 free parameters"):
        sr.minimax_risk(sr.AdditiveGaussian(), 5)
    with pytest.raises(ValueError, match="past the limit"):
        sr.minimax_risk(sr.CastelliCover(), 10, 10**9)
