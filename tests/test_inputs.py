"""Data as users hold it, for both learners."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ssl_rates as sr

MODEL = sr.GaussianMixture(2, 1)
THETA = {"weights": [0.4, 0.6], "means": [[0], [3]], "covariances": [[1]]}
PLANE = sr.GaussianMixture(2, 2)
RNG = np.random.default_rng(0)
Y = np.arange(120) % 2
X = np.round(8 * (RNG.normal(size=(120, 2)) + Y[:, None] * [2.5, 1]))  # exact in every dtype
FRAME = pd.DataFrame(X, columns=["height", "mass"])
UNIT, SIDE = sr.CastelliCover().sample(0.4, 60, rng=0)


def maximum_likelihood(model):
    return sr.MaximumLikelihood(model, rng=0)


@pytest.fixture(params=[maximum_likelihood, sr.BayesMixture], scope="module")
def learner(request):
    return request.param


@pytest.fixture(scope="module")
def plane(learner):
    return learner(PLANE).fit(FRAME[:40], Y[:40], FRAME[40:])


@pytest.fixture(scope="module")
def line(learner):
    return learner(sr.CastelliCover()).fit(UNIT[:20], SIDE[:20], UNIT[20:])


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


@pytest.mark.parametrize("held", [list, tuple, pd.Series, pd.DataFrame, read_only, np.vstack])
def test_containers(learner, line, held):
    other = learner(sr.CastelliCover()).fit(held(UNIT[:20]), held(SIDE[:20]), held(UNIT[20:]))
    np.testing.assert_array_equal(other.predict_proba(held(UNIT)), line.predict_proba(UNIT))
    np.testing.assert_array_equal(other.logpdf(held(UNIT), held(SIDE)), line.logpdf(UNIT, SIDE))


@pytest.mark.parametrize("dtype", ["int8", "float32", "Int64", object])
def test_dtypes(dtype):
    fits = [maximum_likelihood(PLANE).fit(x, Y) for x in (X, FRAME.astype(int).astype(dtype))]
    np.testing.assert_array_equal(*(fit.predict_proba(X) for fit in fits))


@pytest.mark.parametrize("names", [[-1, 1], ["<b>x</b>", "b"], [False, True], [0.5, 7.0]])
@pytest.mark.parametrize("held", [np.array, pd.Categorical])
def test_labels_come_back_as_given(names, held):
    expected = maximum_likelihood(PLANE).fit(X, Y).predict(X)
    predicted = maximum_likelihood(PLANE).fit(X, held([names[k] for k in Y])).predict(X).tolist()
    assert predicted == [names[k] for k in expected]
    assert type(predicted[0]) is type(names[0])


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
def test_a_missing_label_marks_an_unlabeled_row(learner, line, blank):
    other = learner(sr.CastelliCover()).fit(UNIT[:40], [*SIDE[:20], *[blank] * 20], UNIT[40:])
    np.testing.assert_array_equal(other.predict_proba(UNIT), line.predict_proba(UNIT))


def test_row_order_and_column_order(learner, plane):
    order = np.argsort(Y[:40], kind="stable")
    other = learner(PLANE).fit(FRAME.iloc[order], Y[order], FRAME[:39:-1][["mass", "height"]])
    swapped = FRAME[["mass", "height"]]
    np.testing.assert_array_equal(other.predict_proba(swapped), plane.predict_proba(X))
    with pytest.raises(ValueError, match="columns"):
        plane.predict(FRAME.rename(columns={"mass": "age"}))


def test_the_pools_column_names_count_when_x_has_none():
    fit = maximum_likelihood(PLANE).fit(X[:40], Y[:40], FRAME[40:])
    np.testing.assert_array_equal(fit.predict_proba(FRAME.iloc[:, ::-1]), fit.predict_proba(X))


def test_units(learner, plane):
    x = X * [1e-4, 1e6] + [0, 1e6]
    other = learner(PLANE).fit(x[:40], Y[:40], x[40:])
    tolerance = 1e-6 if learner is maximum_likelihood else 0.01  # the mixture is sampled
    np.testing.assert_allclose(other.predict_proba(x), plane.predict_proba(X), atol=tolerance)


def test_far_points_and_unseen_categories(learner, plane):
    counts = learner(sr.NaiveBayes(2, [3, 2])).fit([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 1, 0, 1])
    for proba in plane.predict_proba([[8e3, -8e3], [-1e5, 0]]), counts.predict_proba([[2, 0]]):
        np.testing.assert_allclose(proba.sum(1), 1)


def replaced(a, index, value):
    a = np.array(a, dtype=object if isinstance(value, str) else float)
    a[index] = value
    return a


@pytest.mark.parametrize(
    ("x", "y", "pool", "message"),
    [
        (replaced(UNIT, 3, np.nan), SIDE, None, "x must .* row 3, column 0"),
        (UNIT, SIDE, replaced(UNIT, 5, np.inf), "x_unlabeled must .* row 5"),
        (replaced(UNIT, 4, "n/a"), SIDE, None, "row 4, column 0 is 'n/a'"),
        (replaced(UNIT, 7, 1.5), SIDE, None, "row 7 of x, 1.5, is outside the support"),
        (UNIT, SIDE, replaced(np.full(40_000, 0.5), -1, -1), "row 39999 of x_unlabeled"),
        (UNIT, replaced(SIDE, [2, 9], [np.nan, 3]), None, "row 9 of y holds the label 3"),
        (UNIT, SIDE[1:], None, "x has 60 rows"),
        (X, Y, None, "1 feature"),
        (pd.Series(UNIT), pd.Series(SIDE)[::-1], None, "same index in different orders"),
    ],
)
def test_bad_rows_are_refused_by_name(learner, x, y, pool, message):
    with pytest.raises(ValueError, match=message):
        learner(sr.CastelliCover()).fit(x, y, pool)


def test_an_infinite_real_label_is_refused_by_its_row(learner):
    with pytest.raises(ValueError, match="y must .* row 2"):  # noqa: RUF043
        learner(sr.AdditiveGaussian()).fit([0, 1, 2], [None, 0.5, np.inf])


@pytest.mark.parametrize("column", [1.0, 3 * FRAME.mass - FRAME.height])
def test_a_redundant_column_is_refused_by_name(learner, column):
    with pytest.raises(ValueError, match="column 'extra'"):
        learner(sr.GaussianMixture(2, 3)).fit(FRAME.assign(extra=column), Y)
    with pytest.raises(ValueError, match="column 'extra'"):
        sr.assess(FRAME.assign(extra=column), Y)


def test_no_labeled_rows(learner):
    x, _ = sr.CastelliCover().sample(0.3, 4000, rng=0)
    proba = learner(sr.CastelliCover()).fit([], [], x).predict_proba([0.5])
    assert proba[0, 0] == pytest.approx(0.3, abs=4 / np.sqrt(4000 * 4 / 3))


def test_a_class_with_one_labeled_row_or_none():
    x, y = MODEL.sample(THETA, 400, rng=0)
    names, rows = np.array(["cat", "dog"])[y], np.flatnonzero(y == 0)[:12]
    fit = maximum_likelihood(MODEL).fit(x[[*rows, y.argmax()]], names[[*rows, y.argmax()]], x)
    assert fit.predict([-1, 4]).tolist() == ["cat", "dog"]
    with pytest.raises(ValueError, match="'dog'"):
        maximum_likelihood(MODEL).fit(x[rows], pd.Categorical(names)[rows])


def test_more_features_than_labeled_rows():
    model, x = sr.GaussianMixture(2, 8), RNG.normal(size=(120, 8)) + 2 * Y[:, None]
    with pytest.raises(ValueError, match="too few rows"):
        maximum_likelihood(model).fit(x[:6], Y[:6])
    with pytest.warns(sr.AccuracyWarning, match="too few rows"):
        fit = maximum_likelihood(model).fit(x[:6], Y[:6], x[6:])
    assert (fit.predict(x) == Y).mean() > 0.9


class Unnormalized(sr.Model):
    bounds, classes = {"mu": (-5, 5)}, (1, 2)

    def logpdf(self, theta, x, y):
        return stats.norm.logpdf(x, theta["mu"] * y)

    def draw(self, theta, size, rng):
        y = rng.integers(1, 3, size)
        return rng.normal(theta["mu"] * y), y


def test_a_faulty_model_is_refused(learner):
    with pytest.raises(ValueError, match="integrate"):
        learner(Unnormalized()).fit(UNIT, SIDE)
    idle = sr.MixtureModel(
        lambda mu, idle: {1: (0.5, stats.norm(mu)), 2: (0.5, stats.norm())},
        bounds={"mu": (-4, 4), "idle": (0, 1)},
    )
    for call in maximum_likelihood(idle).fit, lambda x, y: sr.assess(x, y, model=idle):
        with pytest.raises(ValueError, match=r"'idle'.*no effect"):
            call(UNIT, SIDE)


def test_an_unfitted_learner_says_so(learner):
    with pytest.raises(AttributeError, match="call fit first"):
        learner(PLANE).predict(X)
