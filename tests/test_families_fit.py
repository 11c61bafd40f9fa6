"""The families' own maximizers, against plain EM and scikit-learn."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import ssl_rates as sr
from ssl_rates.families import em, tiled
from ssl_rates.models.rows import Rows
from ssl_rates.models.space import Thetas

KINDS = ["tied", "diag", "full"]


@dataclass
class Data:
    """One training set, in the plain arrays that the textbook methods take."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    x_unlabeled: np.ndarray
    weight_unlabeled: np.ndarray

    @classmethod
    def of(cls, x, y, x_unlabeled):
        return cls(x, y, np.ones(len(x)), x_unlabeled, np.ones(len(x_unlabeled)))

    @property
    def kinds(self):
        pool = Rows.of(self.x_unlabeled, None, self.weight_unlabeled)
        return Rows.of(self.x, self.y, self.weight), pool

    def labeled(self):
        return replace(self, x_unlabeled=self.x[:0], weight_unlabeled=self.weight[:0])


def training_set(model, n=60, m=300, seed=0, gap=3.0):
    rng = np.random.default_rng(seed)
    theta = model.space.constrain(0.4 * rng.normal(size=(1, model.space.size))).one(0)
    if "means" in theta:
        theta["means"] *= gap
    x, y = model.generate(theta, n + m, rng)
    return Data(x[:n], y[:n], rng.uniform(0.5, 2, n), x[n:], rng.uniform(0.1, 1, m))


def fit(model, data, start=None):
    """θ and whether it converged, for a batch of one."""
    thetas, converged, faults = model.maximize(*data.kinds, start and Thetas.of(start))
    if faults:
        raise ValueError(faults[0])
    return thetas.one(0), converged[0]


def em_step(model, data, theta):
    """The textbook update."""
    x = np.vstack([data.x, data.x_unlabeled])
    with np.errstate(all="ignore"):
        table = model.log_table(Thetas.of(theta), data.x_unlabeled)[:, 0]
    shares = np.hstack(
        [(data.y == model.labels[:, None]) * data.weight, softmax(table, 0) * data.weight_unlabeled]
    )
    weights = shares.sum(1) / shares.sum()
    if "probabilities" in theta:
        tables = [shares @ np.eye(3)[column.astype(int)] / shares.sum(1)[:, None] for column in x.T]
        return {"weights": weights, "probabilities": np.array(tables)}
    full = np.array([np.cov(x.T, aweights=w, bias=True) for w in shares]).reshape(
        -1, *2 * x.shape[1:]
    )
    kinds = {"full": full, "tied": np.tensordot(weights, full, 1), "diag": full.diagonal(0, 1, 2)}
    means = shares @ x / shares.sum(1)[:, None]
    return {"weights": weights, "means": means, "covariances": kinds[model.covariance_type]}


def assert_same(theta, other, tolerance):
    for name in theta:
        np.testing.assert_allclose(theta[name], other[name], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "model",
    [*(sr.GaussianMixture(3, 2, kind) for kind in KINDS), sr.NaiveBayes(2, [3] * 4)],
    ids=repr,
)
def test_the_optimum_is_that_of_plain_em(model):
    data = training_set(model, n=120)
    start = theta = em_step(model, data.labeled(), model.probes().one(0))
    assert_same(fit(model, data.labeled())[0], start, 1e-12)
    for _ in range(150):
        theta = em_step(model, data, theta)
    for found, converged in (fit(model, data), fit(model, data, start)):
        assert converged
        assert_same(found, theta, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weight", [1.0, 1e4])
def test_heavy_overlap_reaches_the_peak(kind, weight):
    model = sr.GaussianMixture(2, 1, kind)
    data = training_set(model, n=20, m=3000, gap=0.5)
    data = replace(data, weight_unlabeled=weight * data.weight_unlabeled)
    theta, converged = fit(model, data)
    assert converged
    # Newton's step on the EM map measures the distance left, however slowly EM itself moves.
    u = model.space.unconstrain(theta)
    moved = model.space.constrain(u + 1e-5 * np.vstack([0 * u, np.eye(len(u)), -np.eye(len(u))]))
    images = np.array(
        [model.space.unconstrain(em_step(model, data, moved.one(g))) for g in range(moved.count)]
    )
    rate = np.subtract(*np.split(images[1:], 2)).T / 2e-5
    assert 0.95 < np.abs(np.linalg.eigvals(rate)).max() < 1  # a peak, at which EM crawls
    assert np.abs(np.linalg.solve(np.eye(len(u)) - rate, images[0] - u)).max() < 1e-4


def test_stopping_short_is_reported(monkeypatch):
    model = sr.GaussianMixture(2, 2)
    monkeypatch.setattr(em, "_MAX_STEPS", 4)
    assert not fit(model, training_set(model, gap=0.5))[1]


@pytest.mark.parametrize("kind", ["diag", "full"])
def test_rows_too_many_to_cache_give_the_same_fit(monkeypatch, kind):
    model = sr.GaussianMixture(2, 3, kind)
    data = training_set(model, m=8000)
    cached, _ = fit(model, data)
    monkeypatch.setattr(em, "CACHED", 0)
    assert_same(fit(model, data)[0], cached, 1e-12)


@pytest.mark.parametrize(
    "model", [*(sr.GaussianMixture(2, 3, kind) for kind in KINDS), sr.LogisticModel(3)], ids=repr
)
def test_a_fit_ignores_units_and_origin(model):
    data = training_set(model)

    def fitted(scale, shift):
        moved = replace(
            data, x=data.x * scale + shift, x_unlabeled=data.x_unlabeled * scale + shift
        )
        return softmax(model.log_table(Thetas.of(fit(model, moved)[0]), moved.x), 0)

    np.testing.assert_allclose(fitted([1e-4, 1e6, 1], [0, 0, 1e6]), fitted(1, 0), atol=1e-6)


@pytest.mark.parametrize("labeled", [[], [0], [0, 1, 2]])
def test_clusters_are_found_with_few_labels_or_none(labeled):
    model, means = sr.GaussianMixture(3, 2), np.array([[0, 0], [7, 0], [0, 9]])
    theta = {"weights": [0.5, 0.3, 0.2], "means": means, "covariances": np.eye(2)}
    x, _ = model.sample(theta, 600, rng=0)
    y = np.array(labeled, int)
    found, converged = fit(model, Data.of(means[y] + 0.5, y, x))
    gaps = np.linalg.norm(found["means"][:, None] - means, axis=2)
    assert converged
    assert gaps.min(0).max() < 0.4
    assert (gaps[y, y] < 0.4).all()


def test_logistic_matches_scikit_learn_and_ignores_unlabeled_rows():
    model = sr.LogisticModel(3)
    data = training_set(model)
    peer = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    peer.fit(data.x, data.y, data.weight)
    theta, converged = fit(model, data)
    assert converged
    odds = theta["log_odds"] + (data.x - theta["mean"]) @ theta["coefficients"]
    np.testing.assert_allclose(odds, peer.decision_function(data.x), atol=1e-8)
    x, weight = np.vstack([data.x, data.x_unlabeled]), np.r_[data.weight, data.weight_unlabeled]
    np.testing.assert_allclose(theta["covariance"], np.cov(x.T, aweights=weight, bias=True))


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([0, 1, 2, 3], [0, 0, 1, 1], "separates"),
        ([0, 1, 1, 3], [0, 0, 1, 1], "separates"),
        ([0, 1], [0, 1], "too few"),
        ([0, 1, 2], [1, 1, 1], "no labeled row"),
    ],
)
def test_logistic_refuses_a_likelihood_with_no_peak(x, y, cause):
    data = Data.of(np.array(x, float)[:, None], np.array(y), np.arange(5.0)[:, None])
    with pytest.raises(ValueError, match=cause):
        fit(sr.LogisticModel(1), data)


def test_naive_bayes_gives_an_unseen_category_no_say():
    model = sr.NaiveBayes(2, [3, 2])
    x = np.array([[0, 0], [1, 0], [0, 1], [1, 1]] * 25 + [[0, 0], [1, 0]] * 10, float)
    theta, _ = fit(model, Data.of(x, np.repeat([0, 1], [100, 20]), x[:0]))
    tables = model.space.parse(theta)["probabilities"]
    assert tables[0, 0, 2] == pytest.approx(tables[0, 1, 2], rel=1e-3)
    np.testing.assert_allclose(tables[1, :, :2], [[0.5, 0.5], [20 / 20.5, 0.5 / 20.5]])


@pytest.mark.parametrize("model", [sr.GaussianMixture(2, 4, "full"), sr.LogisticModel(4)], ids=repr)
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (lambda x: 0.1 + 0 * x[:, 0], "column d is constant"),
        (lambda x: 1e6 - 3 * x[:, 1], r"column d copies .* column\(s\) b,"),
        (lambda x: 1e-4 * (x[:, 0] + x[:, 2]), r"column d copies .* column\(s\) a, c,"),
    ],
)
def test_a_degenerate_column_is_refused_by_name(model, last, cause):
    data = training_set(model)
    data.x[:, 3], data.x_unlabeled[:, 3] = last(data.x), last(data.x_unlabeled)
    with pytest.raises(ValueError, match=cause):
        model.check_data(*data.kinds, "abcd")
    with pytest.raises(ValueError, match="column 3"):
        fit(model, data)


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_that_is_constant_within_classes_is_refused(kind):
    model = sr.GaussianMixture(2, 2, kind)
    data = training_set(model).labeled()
    data.x[:, 1] = 0.3 * data.y
    with pytest.raises(ValueError, match="column b is constant within"):
        model.check_data(*data.kinds, "ab")
    with pytest.raises(ValueError, match=r"column 1 .* collapses"):
        fit(model, data)


def test_what_only_breaks_the_plug_in_is_left_to_it():
    x = stats.norm.rvs(size=(12, 6), random_state=0)
    cases = [
        ("tied", x[:5], [0, 0, 1, 1, 1], "too few rows"),
        ("diag", x, [0] * 11 + [1], "class 1, column 0"),
        ("tied", x, [0] * 12, "class 1 .* no labeled row"),
    ]
    for kind, rows, y, cause in cases:
        model, data = sr.GaussianMixture(2, 6, kind), Data.of(rows, np.array(y), x[:0])
        model.check_data(*data.kinds, "abcdef")
        with pytest.raises(ValueError, match=cause):
            fit(model, data)


EVERY = [
    *(sr.GaussianMixture(3, 2, kind) for kind in KINDS),
    sr.GaussianMixture(2, 6),
    sr.NaiveBayes(2, [3] * 4),
    sr.LogisticModel(2),
]


@pytest.mark.parametrize("model", EVERY, ids=repr)
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("warm", [False, True])
def test_a_set_is_fitted_as_it_would_be_alone(monkeypatch, model, shared, warm):
    rng, sets = np.random.default_rng(1), 40
    theta = model.space.constrain(0.4 * rng.normal(size=(1, model.space.size))).one(0)
    theta |= {"means": 8 * theta["means"]} if "means" in theta else {}
    kinds = []
    for length in (60, 100):
        lead = () if shared else (sets,)
        x, y = model.generate(theta, length * (1 if shared else sets), rng)
        counts = 0.5 * rng.poisson(2.0, (sets, length))
        kinds.append(Rows(x.reshape(*lead, length, -1), y.reshape(*lead, length), counts))
        kinds[-1].x[..., 0, :], counts[:, 0] = 1e200, 0.0
    first, second = (rows.counts for rows in kinds)
    first[1], second[1] = 1e12 * first[1], 1e12 * second[1]
    first[2], second[2:5] = 0.0, 0.0  # no rows; no unlabeled ones; and then a class short too
    first[4:6] *= np.broadcast_to(kinds[0].y, first.shape)[4:6] != 1
    first[6, 1] = 1.0  # a set that is far from the others
    kinds[0].x[..., 1, :], first[:6, 1], first[7:, 1] = 1e30, 0.0, 0.0
    start = Thetas.of(*[theta] * sets) if warm else None
    monkeypatch.setattr(tiled, "CACHED", 36 * 416 * (model.width + 3) + 3600 * model.space.size)
    found = model.maximize(*kinds, start)
    assert {2, 4} <= set(found.faults) <= {2, 4, 5, 6}
    for s in [*range(8), sets - 1]:
        alone = model.maximize(*(rows.one(s) for rows in kinds), start and start.take([s]))
        assert (s in found.faults) == bool(alone.faults) != found.converged[s]
        assert_same(model.space.parse(found.thetas.one(s)), alone.thetas.one(0), 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_huge_counts_are_fitted_far_within_their_sampling_error(kind):
    # On a rule that is exact for the truth, the maximum is the truth.
    model, x = sr.GaussianMixture(2, 1, kind), np.linspace(-12, 12, 200)[:, None]
    spreads = {"tied": 1.0, "diag": [1.0, 1.5], "full": [1.0, 1.5]}[kind]
    theta = model.space.parse({"weights": [0.3, 0.7], "means": [-1, 0.5], "covariances": spreads})
    mass = 1e13 * np.exp(model.log_table(Thetas.of(theta), x)[:, 0])
    labeled = Rows.of(np.vstack([x, x]), np.repeat([0, 1], 200), 0.01 * mass.ravel())
    start = Thetas.of(theta | {"means": 2 * theta["means"]})
    found = model.maximize(labeled, Rows.of(x, None, mass.sum(0)), start)
    assert_same(found.thetas.one(0), theta, 1e-8)


def test_another_domain_of_a_logistic_model_keeps_its_classifier():
    model, rng = sr.LogisticModel(2), np.random.default_rng(0)
    thetas, x = model.space.constrain(rng.normal(size=(4, 8))), rng.normal(size=(5, 2))
    moved = model.moved(thetas, Thetas.of(*[{"mean": [3.0, -1.0], "covariance": np.eye(2)}] * 4))
    before, after = (softmax(model.log_table(each, x), 0) for each in (thetas, moved))
    np.testing.assert_allclose(after, before)
    np.testing.assert_allclose(
        model.log_marginal(moved, x), [stats.multivariate_normal([3, -1]).logpdf(x)] * 4
    )
