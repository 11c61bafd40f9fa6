"""The scikit-learn adapter."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import ssl_rates as sr
from ssl_rates.sklearn import SemiSupervisedClassifier

X, Y = load_iris(return_X_y=True)
KNOWN = np.arange(150) % 3 == 0
PARTIAL = np.where(KNOWN, Y, -1)


@parametrize_with_checks(
    [SemiSupervisedClassifier()],
    # scikit-learn exempts its own semi-supervised classifiers from this check by name.
    expected_failed_checks=lambda _: {"check_classifiers_classes": "-1 means unlabeled"},
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_labels_alone_give_linear_discriminant_analysis():
    ours = SemiSupervisedClassifier(unlabeled_weight=0).fit(X, PARTIAL)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(X[KNOWN], Y[KNOWN])
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    assert ours.score(X, PARTIAL) == theirs.score(X[KNOWN], Y[KNOWN])


@pytest.mark.parametrize("blank", [-1, None, np.nan])
def test_unlabeled_rows_reach_the_learner_and_redundant_columns_do_not(blank):
    y = np.where(KNOWN, np.array(["a", "b", "c"], object)[Y], blank)
    padded = np.column_stack([np.full(150, 0.1), X, X[:, 0] - 2 * X[:, 3]])
    ours = SemiSupervisedClassifier(unlabeled_weight=1).fit(padded, y)
    plain = sr.MaximumLikelihood(sr.GaussianMixture(3, 4), unlabeled_weight=1)
    plain.fit(X[KNOWN], Y[KNOWN], X[~KNOWN])
    assert ours.classes_.tolist() == ["a", "b", "c"]
    assert ours.support_.tolist() == [False, True, True, True, True, False]
    np.testing.assert_allclose(ours.predict_proba(padded), plain.predict_proba(X), atol=1e-9)


def test_in_a_pipeline_in_a_grid_search():
    grid = {
        "semisupervisedclassifier__unlabeled_weight": [0, "auto"],
        "semisupervisedclassifier__model": [None, sr.GaussianMixture(3, 4, "diag")],
    }
    pipeline = make_pipeline(StandardScaler(), SemiSupervisedClassifier(random_state=0))
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, PARTIAL)
    assert search.best_score_ > 0.9
    assert search.score(X, Y) > 0.9
