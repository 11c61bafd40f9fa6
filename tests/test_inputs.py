"""Data as users hold it, for both learners."""

import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.dtypes import StringDType
from scipy import stats

import ssl_rates as sr
from ssl_rates.data.containers import read_table
from ssl_rates.data.inputs import read_training
from ssl_rates.data.labels import read_labels
from ssl_rates.sklearn import SemiSupervisedClassifier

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


@pytest.mark.parametrize(
    "held",
    [list, tuple, pd.Series, pd.DataFrame, pd.Index, pl.Series, pa.array, read_only, np.vstack],
)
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


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, pd.NaT, "", " "])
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
        (replaced(UNIT, 4, "0,5").astype(str), SIDE, None, "row 4, column 0 is '0,5'"),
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
        sr.assess(FRAME.assign(extra=column), Y, model=sr.GaussianMixture(2, 3))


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


def read(x, y, pool=None, model=PLANE, **options):
    """The merged rows and the classes, as plain lists."""
    data, schema = read_training(model, x, y, pool, **options)
    labeled, pool = (rows.merged() for rows in data)
    parts = labeled.x, labeled.y, labeled.counts[0], pool.x, pool.counts[0]
    return [part.tolist() for part in parts], repr(schema.classes.tolist())


def partial(names=("no", "yes"), marker=None):
    return [names[k] if row < 40 else marker for row, k in enumerate(Y)]


COLUMNS = {
    "pandas": lambda y: pd.Series(pd.array(y)),
    "pandas array": pd.array,
    "pandas categorical": pd.Categorical,
    "pandas on Arrow": lambda y: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(y))),
    "polars": pl.Series,
    "polars table": lambda y: pl.DataFrame({"y": y}),
    "Arrow": pa.array,
    "Arrow dictionary": lambda y: pa.array(y).dictionary_encode(),
    "Arrow runs": lambda y: pc.run_end_encode(pa.array(y)),
    "pandas on an Arrow dictionary": lambda y: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(y).dictionary_encode())
    ),
    "Arrow chunks": lambda y: pa.chunked_array([y[:7], y[7:]]).dictionary_encode(),
    "Arrow from polars": lambda y: pa.table(pl.DataFrame({"y": y})),
    "masked": lambda y: np.ma.array([y[0] if v is None else v for v in y], mask=np.equal(y, None)),
}


@pytest.mark.parametrize("names", [("no", "yes"), (3, 2**60 + 1), (False, True)])
@pytest.mark.parametrize("held", COLUMNS)
def test_labels_with_nulls_in_any_container(held, names):
    y = COLUMNS[held](partial(names))
    assert read(X, y) == (read(X[:40], Y[:40], X[40:])[0], repr(list(names)))
    assert read_labels(y, read_table("x", X)).objects().tolist() == partial(names)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["yes", "no"])])
def test_polars_categories(dtype):
    assert read(X, pl.Series(partial(), dtype=dtype)) == read(X, partial())


@pytest.mark.parametrize("held", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_tables_are_matched_by_name_and_their_nulls_refused(held):
    columns = {"height": X[:, 0].astype(int), "mass": X[:, 1]}
    x = held({name: column[:40] for name, column in columns.items()})
    pool = held({name: columns[name][40:] for name in ("mass", "height")})
    assert read(x, Y[:40], pool) == read(X[:40], Y[:40], X[40:])
    with pytest.raises(ValueError, match="row 1, column 'mass' is missing"):
        read(held({"height": [1, 2], "mass": [3, None]}), [0, 1])


@pytest.mark.parametrize(
    "learner", [sr.MaximumLikelihood(PLANE), sr.StackedLearner(), SemiSupervisedClassifier()]
)
def test_a_whole_number_past_the_largest_float_is_refused_by_row_and_column(learner):
    table = FRAME.astype(object)
    table.loc[7, "mass"] = -(10**400)
    with pytest.raises(ValueError, match=r"row 7 of [xX], column 'mass', is a whole number too"):
        learner.fit(table, Y)


def test_whole_numbers_wider_than_numpys():
    y = partial((3, 2**100 + 1))
    assert read(X, pl.Series(y, dtype=pl.Int128)) == read(X, y)
    x = pl.DataFrame(X.astype(int)).cast(pl.Int128)
    assert read(x, Y) == read(X.astype(int), Y)


@pytest.mark.parametrize(
    "x",
    [
        pd.DataFrame({"height": [1, 2], "odd": [np.ones(3), np.ones(3)]}),
        pa.table({"height": [1, 2], "odd": pa.array([1, None], pa.time64("ns"))}),
    ],
)
def test_a_type_that_cannot_be_read_is_refused_by_its_column(x):
    with pytest.raises(TypeError, match="column 'odd' of x has a type that cannot be read"):
        read(x, [0, 1])


def test_a_null_in_an_arrow_dictionary_is_no_feature_value():
    x = pa.table({"height": [1, 2], "mass": pa.array([3, None]).dictionary_encode()})
    with pytest.raises(ValueError, match="row 1, column 'mass' is missing"):
        read(x, [0, 1])


@pytest.mark.parametrize(
    ("names", "marker"),
    [
        *((("no", "yes"), text) for text in ["?", " ?", "-", "n/a", "NaN", "Unknown", "-1"]),
        *((("no", "yes"), text) for text in ["—", "−1", "Missing", "N / A"]),
        ((1, 2), -1),
        ((b"no", b"yes"), b"?"),
        ((0, 1), -1),
        ((0.0, 1.0), -1.0),
    ],
)
def test_a_label_that_looks_like_a_marker(names, marker):
    y, three = partial(names, marker), sr.GaussianMixture(3, 2)
    for call in sr.assess, maximum_likelihood(three).fit, sr.BayesMixture(PLANE).fit:
        with pytest.raises(ValueError, match="may be a class or mark") as refusal:
            call(X, y)
        assert f"unlabeled={marker!r}" in str(refusal.value)
    assert read(X, y, unlabeled=marker) == read(X, partial(names))
    assert read(X, y, model=three, unlabeled=())[1] == repr(sorted([*names, marker]))


def test_one_marker_does_not_vouch_for_another_but_a_list_does():
    y, three = [*partial(marker="?")[:-9], *["unknown"] * 9], sr.GaussianMixture(3, 2)
    with pytest.raises(ValueError, match="'unknown'"):
        read(X, y, model=three, unlabeled="?")
    assert read(X, y, model=three, unlabeled=["?"])[1] == "['no', 'unknown', 'yes']"
    assert read(X, y, unlabeled=["?", "unknown"]) == read(X, partial())


def test_a_class_that_the_model_declares_is_never_ambiguous():
    model = sr.MixtureModel(
        lambda mu: {name: (1 / 3, stats.norm(mu * k)) for k, name in enumerate(["A", "a", "-"])},
        bounds={"mu": (0.1, 4)},
    )
    fit = sr.BayesMixture(model).fit([0, 2, 4], ["A", "a", "-"])
    assert fit.predict([-1, 9]).tolist() == ["A", "-"]
    with pytest.raises(ValueError, match="'-' is a class of the model"):
        fit.fit([0, 2, 4], ["A", "a", "-"], unlabeled="-")


def test_a_marker_among_real_labels():
    data, _ = read_training(sr.AdditiveGaussian(), [1, 2, 3, 4], [-1, 0, 1, -999], unlabeled=-999)
    assert (data[0].y.tolist(), data[1].x.tolist()) == ([-1, 0, 1], [[4]])


def test_assess_takes_a_marker():
    report = sr.assess(X, partial(marker="?"), model=sr.GaussianMixture(2, 2), unlabeled="?", rng=0)
    assert (report.n, report.m, report.learner.classes_.tolist()) == (40, 80, ["no", "yes"])


@pytest.mark.parametrize("twin", ["Yes", "yes ", "ｙes"])
def test_one_class_in_two_spellings(twin):
    with pytest.raises(ValueError, match=f"'yes' and '{twin}'"):
        sr.assess(X, [*partial()[:-1], twin])


def test_indexes_that_only_overlap():
    with pytest.raises(ValueError, match=r"different indexes.*by index.*by position"):
        read(FRAME[1:], pd.Series(Y)[:-1])
    with pytest.raises(ValueError, match="different indexes"):
        read(FRAME.set_index([Y, Y]), pd.Series(Y))
    with pytest.raises(ValueError, match="x and sample_weight have the same index in different"):
        read(FRAME, Y, sample_weight=pd.Series(Y + 1)[::-1])


def test_a_row_is_named_as_the_index_names_it():
    x, weight = pd.Series(UNIT, np.arange(60) + 1000), np.arange(60)
    fit = maximum_likelihood(sr.CastelliCover()).fit
    for value in np.inf, 1.5:
        with pytest.raises(ValueError, match="row 1007"):
            fit(x.mask(x.index == 1007, value), SIDE, sample_weight=weight)
    with pytest.raises(ValueError, match="row 1009 of y"):
        fit(x, replaced(SIDE, 9, 3), sample_weight=weight)


def test_the_whole_table_passed_twice_counts_once():
    once, shuffled = read(X[:40], Y[:40], X[40:]), FRAME.sample(frac=1, random_state=0)
    assert read(FRAME[:40], Y[:40], shuffled) == once
    assert read(FRAME, partial((0, 1)), FRAME[40:]) == once
    assert read(X, partial((0, 1)), X) == once


@pytest.mark.parametrize("held", [np.array, pd.DataFrame, pl.DataFrame])
def test_rows_passed_twice_count_once_wherever_they_lie(held):
    x = np.random.default_rng(3).normal(size=(120, 2))[[*range(119), 0]]  # one true copy
    shuffled = np.random.default_rng(4).permutation(x)
    once = read(x[:40], Y[:40], x[40:])
    assert read(held(x[:40]), Y[:40], held(shuffled)) == once
    assert read(held(x), partial((0, 1)), held(x[40:])) == once


def test_draws_from_one_small_table_all_count():
    for seed in range(50):
        drawn = X[np.random.default_rng(seed).integers(120, size=204)]
        assert read_training(PLANE, drawn[:4], Y[:4], drawn[4:])[0][1].sizes == 200


def test_rarer_kinds_of_label():
    assert read(X, np.array(partial(), StringDType(na_object=None))) == read(X, partial())
    assert (
        read(X, np.array(partial((0, 1), -9.9), "f4"), unlabeled=-9.9)[0] == read(X, partial())[0]
    )
    assert read(X, pd.array(partial((False, True))), unlabeled=pd.NA)[0] == read(X, partial())[0]
    assert read(X, pa.array(partial()).dictionary_encode("encode")) == read(X, partial())
    answer = enum.Enum("Answer", ["NO", "YES"])
    assert read(X, partial(list(answer)))[1] == repr(list(answer))
    days = np.array(partial(["2020-01-01", "2021-01-01"], "NaT"), "M8[ns]")
    assert "datetime(2021, 1, 1" in read(X, days)[1]


@pytest.mark.parametrize("x", [FRAME.to_dict(), iter(X), pl.DataFrame(X).lazy()])
def test_what_is_not_yet_a_table_is_refused(x):
    with pytest.raises(TypeError, match=r"^x .*table"):
        read(x, Y)


@pytest.mark.parametrize("seed", [-1, 0.5, "a"])
def test_a_bad_seed_is_refused_by_name(seed):
    with pytest.raises(ValueError, match="rng must be"):
        sr.assess(X, Y, rng=seed)


def test_discrete_rows_that_agree_by_chance_all_count():
    model, bits = sr.NaiveBayes(2, [2]), np.random.default_rng(1).integers(2, size=(2, 120))
    for x, pool in bits, (bits[0, :4], bits[0]):
        assert read_training(model, pd.Series(x), Y[: len(x)], pd.Series(pool))[0][1].sizes == 120


@pytest.mark.parametrize("name", [1, "yes"])
def test_labels_of_one_class_only(name):
    y = np.where(Y == 1, name, None)
    for call in sr.assess, maximum_likelihood(PLANE).fit:
        with pytest.raises(ValueError, match=r"one class only.*NoisyLabels.*\(None, 1\)"):
            call(X, y)


def test_the_bayes_mixture_takes_labels_of_one_class():
    x, y = UNIT[SIDE == 1][:3], [1] * 3
    # Under a uniform prior the posterior is Beta(4, 1), and the classes' densities agree at 1/2.
    proba = sr.BayesMixture(sr.CastelliCover()).fit(x, y).predict_proba([0.5])
    assert proba[0, 0] == pytest.approx(0.8)
    with pytest.raises(ValueError, match="one class only"):
        maximum_likelihood(sr.CastelliCover()).fit(x, y, UNIT)


def test_a_weight_is_a_count(learner):
    counts, model = np.random.default_rng(2).integers(4, size=60), sr.CastelliCover()
    x, y, pool = UNIT[:20], SIDE[:20], UNIT[20:]
    for weight, more in (counts, counts[20:]), (counts[:20], 1):
        weighted = learner(model).fit(x, y, pool, sample_weight=weight)
        repeated = learner(model).fit(
            x.repeat(counts[:20]), y.repeat(counts[:20]), pool.repeat(more)
        )
        np.testing.assert_array_equal(weighted.predict_proba(UNIT), repeated.predict_proba(UNIT))


def test_a_row_of_weight_zero_is_not_read():
    x, y = np.vstack([X, [np.nan, 0]]), [*Y, "?"]
    assert read(x, y, sample_weight=[1] * 120 + [0]) == read(X, Y)


@pytest.mark.parametrize("weight", [[1] * 119, -Y, 0 * Y, Y * np.nan, np.ones((120, 2)), "a"])
def test_bad_weights_are_refused(weight):
    with pytest.raises(ValueError, match="sample_weight"):
        read(X, Y, sample_weight=weight)
