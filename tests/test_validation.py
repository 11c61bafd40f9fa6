import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ssl_rates as sr

CC, GAUSSIAN = sr.CastelliCover(), sr.AdditiveGaussian()


@pytest.mark.parametrize(
    ("model", "theta", "constants"),
    [(CC, 0.5, [2 / 3, 2 / 13, 2]), (GAUSSIAN, [0, 1], [1.25, 25 / 84, 4])],
)
def test_theorem_one_holds_in_all_three_regimes(model, theta, constants):
    result = sr.validate_theorem(model, theta, rng=0)
    table = pd.DataFrame(result)
    assert result.passed is True
    np.testing.assert_allclose(table["theory"], constants)
    np.testing.assert_allclose(table["theory_slope"], [-1, -1, -1.5])
    assert (abs(table["measured"] - constants) < 4 * table["measured_error"]).all()
    assert (table["measured_error"] < 0.005 * table["measured"]).all()
    assert (abs(table["slope"] - table["theory_slope"]) < 4 * table["slope_error"]).all()
    assert len(result.plot().get_legend().get_texts()) == 3


@pytest.mark.parametrize("factor", [0.8, 1.2])
@pytest.mark.parametrize(("model", "theta"), [(CC, 0.5), (GAUSSIAN, [0, 1])])
def test_a_marginal_that_is_a_fifth_off_fails(model, theta, factor):
    info = sr.fisher_information(model, theta)
    wrong = sr.FisherInformation(info.joint, factor * info.marginal)
    assert sr.validate_theorem(model, theta, information=wrong, rng=0).passed is False


def test_matrices_by_hand_are_read_by_name_and_checked_entry_by_entry():
    def laws(a, b):
        return {0: (0.7, stats.expon(scale=1 / a)), 1: (0.3, stats.expon(scale=1 / b))}

    model = sr.MixtureModel(laws, bounds={"a": (0.05, 20), "b": (0.05, 20)})
    info = sr.fisher_information(model, [1, 6])

    def validate(*matrices, **options):
        given = sr.FisherInformation(*matrices, **options)
        return sr.validate_theorem(model, [1, 6], information=given, rng=0)

    swapped = validate(info.joint[::-1, ::-1], info.marginal[::-1, ::-1], names=["b", "a"])
    assert swapped.passed
    assert not swapped.notes
    flipped = validate(info.joint, info.marginal * [[1, -1], [-1, 1]])  # the same spectrum
    assert flipped.passed is False
    assert "at a, b" in flipped.notes[0]


def test_a_wrong_closed_form_cannot_confirm_itself():
    class Miscalculated(sr.CastelliCover):
        def information(self, theta):
            return np.array([[4.0]]), np.array([[1.6]])

    assert sr.validate_theorem(Miscalculated(), 0.5, rng=0).passed is False


def test_squared_loss_meets_its_exact_constant_under_the_bound():
    result = sr.validate_theorem(CC, 0.5, loss="squared", rng=0)
    assert result.passed is True
    assert (result.regimes[0].theory, result.regimes[0].bound) == pytest.approx((4 / 15, 4 / 3))


def test_it_says_when_the_theorem_does_not_apply():
    result = sr.validate_theorem(CC, 0.5, loss="zero_one", rng=0)
    assert result.passed is None
    assert "does not apply" in repr(result)
    assert all(regime.agrees for regime in result.regimes)


WEIGHTS, MEANS = [0.4, 0.6], [[-1.0], [1.5]]
CATEGORIES = [[[0.8, 0.2], [0.3, 0.7]], [[0.1, 0.9], [0.7, 0.3]], [[0.75, 0.25], [0.2, 0.8]]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "theta", "finite"),
    [
        (sr.GaussianMixture(2, 1), {"weights": WEIGHTS, "means": MEANS, "covariances": 1}, True),
        (
            sr.GaussianMixture(2, 1, "diag"),
            {"weights": WEIGHTS, "means": MEANS, "covariances": [[1], [0.5]]},
            True,
        ),
        (
            sr.GaussianMixture(2, 2, "full"),
            {
                "weights": WEIGHTS,
                "means": [[0, 0], [2.5, 1]],
                "covariances": [np.eye(2), [[1, 0.3], [0.3, 0.5]]],
            },
            True,
        ),
        (sr.NaiveBayes(2, [2, 2, 2]), {"weights": WEIGHTS, "probabilities": CATEGORIES}, True),
        (sr.NaiveBayes(2, [2, 2]), {"weights": WEIGHTS, "probabilities": CATEGORIES[:2]}, False),
        (
            sr.LogisticModel(1),
            {"mean": 0, "covariance": 1, "coefficients": 1.5, "log_odds": 0.3},
            False,
        ),
    ],
)
def test_each_family_passes(model, theta, finite):
    result = sr.validate_theorem(model, theta, rng=0)
    assert result.passed is True
    assert np.isfinite(result.regimes[-1].theory) == finite
    assert ("K3 is infinite" in repr(result)) != finite
