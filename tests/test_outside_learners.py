"""Other people's learners: their conventions, randomness and errors must not corrupt a risk."""

import numpy as np
import pytest
from known import assert_close
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import ssl_rates as sr

TWO = sr.GaussianMixture(2, 1), {"weights": [0.5, 0.5], "means": [0, 2], "covariances": 1}
CC = sr.CastelliCover()


class Cut:
    """Ignores the data, and cuts at the best place."""

    cut = 1.0

    def fit(self, x, y, x_unlabeled):
        pass

    def predict(self, x):
        return (x > self.cut).astype(int)


def test_a_learner_may_name_types_that_it_never_imports():
    class Typed(Cut):
        def fit(self, x: Frame, y, x_unlabeled):  # noqa: F821
            pass

    risk = sr.excess_risk(*TWO, 20, 20, learner=Typed(), loss="zero_one", replicates=2, rng=0)
    assert risk.estimate == pytest.approx(0, abs=1e-9)


def test_an_outside_learner_gets_no_allowance_for_our_own_false_alarms():
    learner = type("Off", (Cut,), {"cut": 1.5})()
    risk = sr.excess_risk(*TWO, 20, 400, learner=learner, loss="zero_one", replicates=50, rng=0)
    assert not risk.notes
    assert risk.standard_error < 0.01 * risk.estimate


def test_a_subclass_of_a_learner_is_asked_for_its_own_predictions():
    """A coin loses log 2, and the best rule 1/2."""

    class Coin(sr.BayesMixture):
        def predict_proba(self, x):
            return np.full((len(x), 2), 0.5)

    risk = sr.excess_risk(CC, 0.5, 20, 20, learner=Coin(CC), replicates=2, rng=0)
    assert risk.estimate == pytest.approx(np.log(2) - 0.5)
    assert np.isnan(risk.asymptotic)


@pytest.mark.parametrize(
    ("learner", "loss", "cause"),
    [(KMeans(2), "zero_one", "no classifier"), (SVC(), "squared", "predict_proba")],
)
def test_a_learner_of_the_wrong_sort_is_refused(learner, loss, cause):
    with pytest.raises(TypeError, match=cause):
        sr.excess_risk(*TWO, 20, loss=loss, learner=learner, replicates=4, rng=0)


def test_label_spreading_has_no_probabilities_far_out():
    """A constant 1/2 would have a risk of 0.14."""
    options = {"loss": "squared", "learner": LabelSpreading(), "replicates": 4, "rng": 0}
    assert 0 < sr.excess_risk(*TWO, 30, 100, **options).estimate < 0.1


@pytest.mark.slow
def test_logistic_regression_has_a_finite_log_risk():
    """Its 1 − p rounds to 0 far out. The value is from 1,000 plain fits, by log_expit on a grid."""
    risk = sr.excess_risk(*TWO, 100, learner=LogisticRegression(), replicates=150, rng=0)
    assert_close(risk, 0.0090, 0.0003)


def test_a_probability_that_rounds_to_zero_where_there_is_no_mass():
    class Rounded(Cut):
        def predict_proba(self, x):
            second = np.where(x > 10, 1.0, stats.logistic.cdf(2 * x - 2))
            return np.column_stack([1 - second, second])

    risk = sr.excess_risk(*TWO, 20, learner=Rounded(), replicates=2, rng=0)
    assert abs(risk.estimate) < 1e-9


def test_a_tree_with_many_leaves_on_one_feature():
    """A full tree is the nearest-neighbor rule. The value is from exact sums over its cells."""
    options = {"loss": "zero_one", "learner": DecisionTreeClassifier(), "replicates": 24, "rng": 0}
    assert_close(sr.excess_risk(*TWO, 1000, **options), 0.0658, 0.0002)


def test_a_learner_that_holds_a_generator():
    """The cut is N(1, 1), so the risk is Φ(−1/√2) − Φ(−1)."""

    class Jittered(Cut):
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def fit(self, x, y, x_unlabeled):
            self.cut = 1 + self.rng.normal()

    risk = sr.excess_risk(*TWO, 20, loss="zero_one", learner=Jittered(), replicates=200, rng=0)
    assert_close(risk, stats.norm.cdf(-(0.5**0.5)) - stats.norm.cdf(-1))


def test_a_learner_that_fails_with_an_index_error():
    """CategoricalNB raises one at a category that its training set lacks."""
    theta = {"weights": [0.5, 0.5], "probabilities": [[[0.7, 0.25, 0.05], [0.2, 0.7, 0.1]]] * 2}
    learners = {"plain": CategoricalNB(), "told": CategoricalNB(min_categories=3)}
    with pytest.warns(sr.AccuracyWarning, match="IndexError"):
        risk = sr.excess_risk(
            sr.NaiveBayes(2, [3, 3]), theta, 20, learner=learners, replicates=16, rng=0
        )
    assert np.isnan(risk.estimate).tolist() == [True, False]
    assert risk.failures[1] == 0 < risk.failures[0] <= risk.replicates[0]


class Picky(Cut):
    def fit(self, x, y, x_unlabeled):
        if not (y == 0).any():
            raise ValueError("no row of the first class")


def test_the_chance_of_a_failure_is_given():
    with pytest.warns(sr.AccuracyWarning, match="failed on"):
        risk = sr.excess_risk(
            *TWO, [2, 20], loss="zero_one", learner=Picky(), replicates=200, rng=0
        )
    assert risk.failure_chance[0] == pytest.approx(1 / 4, abs=4 * np.sqrt(3 / 16 / 200))
    assert risk.failures[0] == pytest.approx(50, abs=4 * np.sqrt(3 / 16 * 200))
    assert risk.failure_chance[1] == pytest.approx(2**-20)
    assert risk.estimate[1] == 0


def test_an_interrupt_keeps_the_sizes_that_finished():
    class Interrupted(Cut):
        cut = 1.5

        def fit(self, x, y, x_unlabeled):
            if len(y) == 60:
                raise KeyboardInterrupt

    options = {"loss": "zero_one", "learner": Interrupted(), "replicates": 4, "rng": 0}
    with pytest.raises(KeyboardInterrupt) as caught:
        sr.excess_risk(*TWO, [50, 60], **options)
    partial = caught.value.partial
    assert partial.estimate[0] == sr.excess_risk(*TWO, 50, **options).estimate
    assert np.isnan(partial.estimate[1])
    assert "interrupted" in repr(partial)
