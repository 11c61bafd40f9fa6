"""The first-order risk with other kinds of example."""

import tracemalloc

import numpy as np
import pytest
from scipy import special, stats
from test_kinds import CROWD, MODEL, THETA, Offset, informative

import ssl_rates as sr
from ssl_rates.data.faults import examine
from ssl_rates.losses.standard import LogLoss
from ssl_rates.theory.population import Population

POSITIVE = [[1, 0], [0.6, 0.4]]
SHIFT = {"weights": [0.6, 0.4]}
THREE = (
    sr.GaussianMixture(3, 1),
    {"weights": [0.2, 0.3, 0.5], "means": [0, 2, 4.5], "covariances": 1},
)
COARSE = [[1, 0], [1, 0], [0, 1]]
LOGISTIC = (
    sr.LogisticModel(2),
    {"mean": [0, 1], "covariance": np.eye(2), "log_odds": 0.5, "coefficients": [2, -1]},
)


def spaced(p, correlation=0.0):
    """MODEL's classes, with p − 1 features of noise, all mixed so that they correlate."""
    root = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(p))
    means = np.outer([0, 2], np.full(p, p**-0.5)) @ root.T
    return sr.GaussianMixture(2, p), THETA | {"means": means, "covariances": root @ root.T}


# From sums of squared scores on a grid, with 50 labeled examples and 500 of the kind.
@pytest.mark.parametrize(
    ("kind", "log", "zero_one"),
    [
        (sr.NoisyLabels(CROWD), 3.2015586e-3, 9.353129e-4),
        (sr.NoisyLabels(CROWD, known=False), 4.6521623e-3, 1.5517061e-3),
        (sr.NoisyLabels(POSITIVE, labels=(None, 1)), 4.1347199e-3, 1.2934179e-3),
        (sr.NoisyLabels(POSITIVE, known=False), 4.6834924e-3, 1.5310839e-3),
        (sr.SelectiveLabels(lambda x, _: np.exp(-((x - 0.6) ** 2))), 2.4949883e-3, 6.282591e-4),
        (sr.SelectiveLabels(informative, {"a": -1.5, "b": 1}), 9.462773e-4, 1.0741865e-4),
        (sr.OtherDomain(SHIFT), 5.8033887e-3, 2.7249595e-3),
        (sr.OtherDomain(SHIFT, labeled=False), 8.5468622e-3, 3.4161511e-3),
    ],
    ids=repr,
)
def test_risk_agrees_with_sums_on_a_grid(kind, log, zero_one):
    for loss, value in {"log": log, "zero_one": zero_one}.items():
        risk = sr.asymptotic_risk(MODEL, THETA, 50, extra={kind: 500}, loss=loss)
        assert risk == pytest.approx(value, rel=2e-4)


def test_coarse_labels_agree_with_sums_on_a_grid():
    risk = sr.asymptotic_risk(*THREE, 50, extra={sr.NoisyLabels(COARSE): 500})
    assert risk == pytest.approx(6.8273898e-3, rel=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "slope", "value"),
    [(0.0786300557, -0.5, 1.6112548), (0.6119414476, -1, 2.9975491), (1.5132386234, -2, 6.0380728)],
)
def test_weibull_efficiencies_agree_with_sums_on_a_grid(level, slope, value):
    model = sr.MixtureModel(
        lambda p, a, b, k: {
            0: (p, stats.weibull_min(k, scale=a)),
            1: (1 - p, stats.weibull_min(k, scale=b)),
        },
        bounds={"p": (0, 1), "a": (0, np.inf), "b": (0, np.inf), "k": (0, np.inf)},
    )
    kind = sr.SelectiveLabels(informative, {"a": -level, "b": -slope})
    full, partial = sr.asymptotic_risk(
        model, [0.5, 1, 3, 1.5], [500, 0], extra={kind: [0, 500]}, loss="zero_one"
    )
    assert full / partial == pytest.approx(value, rel=1e-3)


GRID = np.linspace(-11, 13, 4801)
POINT = np.array([0.3, 0, 2, 1, 0.9, 0.2, 0.6, 0.5, 0.5])


def plain_informations():
    """Labeled, unlabeled, crowd, gold, another domain and an offset, by differences on a grid."""

    def laws(t):
        def joint(share=t[0], mean=(t[1], t[2]), x=GRID):
            return np.c_[[share, 1 - share]] * stats.norm.pdf(x, np.c_[list(mean)], t[3] ** 0.5)

        gold = joint()[:, None] * np.array([[t[4], 1 - t[4]], [t[5], 1 - t[5]]])[..., None]
        moved, offset = joint(t[6]).sum(0), joint(x=GRID - t[7])
        return [p.ravel() for p in (joint(), joint().sum(0), gold.sum(0), gold, moved, offset)]

    steps = 1e-5 * np.eye(9)[:8]
    ups, downs = (zip(*map(laws, POINT + sign * steps), strict=True) for sign in (1, -1))
    slopes = [(np.array(up) - down) / 2e-5 for up, down in zip(ups, downs, strict=True)]
    return np.array([d / p @ d.T * 0.005 for d, p in zip(slopes, laws(POINT), strict=True)])


def several():
    crowd, gold = (sr.NoisyLabels(CROWD, known=False, checked=checked) for checked in (0, 1))
    return [crowd, gold, sr.OtherDomain(SHIFT, labeled=False), Offset()]


def test_several_kinds_agree_with_plain_sums():
    plain, kinds = plain_informations(), several()
    with np.errstate(all="ignore"):
        population = Population(examine(MODEL, THETA), LogLoss(), kinds)
        back = np.linalg.inv(population.frame)
        assert population.curve.error < 1e-5
    np.testing.assert_allclose(back.T @ population.informations @ back, plain, atol=1e-6)

    sizes = np.array([20, 70, 900, 35, 400, 11])
    hessian, inverse = plain[0] - plain[1], np.linalg.inv(np.tensordot(sizes, plain, 1))
    given = {"n": 20, "m": 70, "extra": dict(zip(kinds, sizes[2:], strict=True))}
    assert sr.asymptotic_risk(MODEL, THETA, **given) == pytest.approx(
        np.trace(hessian @ inverse) / 2, rel=1e-6
    )
    slopes = np.trace(hessian @ inverse @ plain @ inverse, axis1=1, axis2=2)
    rates = [sr.exchange_rate(MODEL, THETA, kind=kind, **given) for kind in (None, *kinds[:2])]
    np.testing.assert_allclose(rates, slopes[0] / slopes[1:4], rtol=1e-6)


def test_a_kind_s_information_is_the_schur_complement():
    whole = plain_informations()[2][:6, :6]
    info = sr.fisher_information(MODEL, THETA, kind=sr.NoisyLabels(CROWD, known=False))
    np.testing.assert_allclose(
        info.marginal, np.linalg.inv(np.linalg.inv(whole)[:4, :4]), atol=1e-6
    )
    np.testing.assert_allclose(info.joint, sr.fisher_information(MODEL, THETA).joint, atol=1e-12)
    with pytest.raises(ValueError, match="another kind's"):
        sr.k2(info)


def test_informative_gaps_can_tell_more_than_labels():
    kind = sr.SelectiveLabels(informative, {"a": -1.5, "b": 1})
    assert sr.fisher_information(MODEL, THETA, kind=kind).spectrum[-1] > 2


def test_the_rate_of_a_first_example_counts_its_unknown_parameters():
    crowd, gold, *_ = several()
    first, later = sr.exchange_rate(MODEL, THETA, 10**9, extra={crowd: [0, 1], gold: 0}, kind=crowd)
    assert first == pytest.approx(later, rel=1e-6)
    assert first > 1.2 * sr.exchange_rate(MODEL, THETA, 50, kind=sr.NoisyLabels(CROWD))
    # A first gold example is a label, and tells nothing more until there is a crowd.
    assert sr.exchange_rate(MODEL, THETA, 50, extra={crowd: 0}, kind=gold) == pytest.approx(1)
    assert sr.exchange_rate(MODEL, THETA, 50, extra={crowd: 500}, kind=gold) < 0.9


@pytest.mark.parametrize("loss", ["log", "squared", "zero_one"])
@pytest.mark.parametrize(
    "case", [(MODEL, THETA), spaced(8), spaced(3, 1 - 1e-7), LOGISTIC], ids=lambda c: repr(c[0])
)
def test_the_extreme_confusions_give_labeled_and_unlabeled_examples(case, loss):
    right, blind = sr.NoisyLabels(np.eye(2)), sr.NoisyLabels([[0.3, 0.7]] * 2, known=False)
    sizes = np.array([0, 300, 1e12, np.inf])
    np.testing.assert_allclose(
        sr.asymptotic_risk(
            *case, 20, extra={right: 30, sr.NoisyLabels([[1], [1]]): sizes}, loss=loss
        ),
        sr.asymptotic_risk(*case, 50, sizes, loss=loss),
        rtol=1e-6,
    )
    assert sr.exchange_rate(*case, 20, kind=blind, loss=loss) == pytest.approx(
        sr.exchange_rate(*case, 20, loss=loss), rel=1e-6
    )


def test_a_null_direction_leaves_a_floor():
    """Label shift says nothing of the share: what is left is the risk of estimating that alone."""
    share = sr.MixtureModel(
        lambda p: {0: (p, stats.norm()), 1: (1 - p, stats.norm(2))}, bounds={"p": (0, 1)}
    )
    kind = sr.OtherDomain(SHIFT)
    risks = sr.asymptotic_risk(MODEL, THETA, 50, extra={kind: [1e12, 1e15, np.inf]})
    np.testing.assert_allclose(risks, sr.asymptotic_risk(share, 0.3, 50), rtol=1e-7)
    assert sr.exchange_rate(MODEL, THETA, 50, extra={kind: np.inf}, kind=kind) == np.inf
    assert sr.fisher_information(MODEL, THETA, kind=kind).spectrum[0] == 0
    assert sr.exchange_rate(share, 0.3, 50, kind=sr.OtherDomain({"p": 0.6})) == np.inf


def test_unlimited_crowd_labels_leave_no_risk_and_a_finite_rate():
    crowd = sr.NoisyLabels(CROWD, known=False)
    assert sr.asymptotic_risk(MODEL, THETA, 5, extra={crowd: np.inf}) == 0
    limit, large = sr.exchange_rate(MODEL, THETA, 5, extra={crowd: [np.inf, 1e9]}, kind=crowd)
    assert limit == pytest.approx(large, rel=1e-6)


@pytest.mark.parametrize("units", [(1, 0), (1e-4, 0), (1e6, 1e6)])
def test_many_features_keep_their_accuracy_in_any_units(units):
    """A chance that depends on the odds alone, against the same law in another frame."""
    kinds = sr.SelectiveLabels(informative, {"a": -1.5, "b": 1}), sr.NoisyLabels(CROWD, known=False)
    (scale, shift), (model, theta) = units, spaced(6, 0.999)
    theta |= {
        "means": theta["means"] * scale + shift,
        "covariances": theta["covariances"] * scale**2,
    }
    extra = dict.fromkeys((*kinds, sr.OtherDomain(SHIFT)), 200)
    assert sr.asymptotic_risk(model, theta, 50, extra=extra) == pytest.approx(
        sr.asymptotic_risk(*spaced(6), 50, extra=extra), rel=1e-6
    )


def test_a_chance_in_a_feature_that_the_odds_ignore():
    """Half of the rows, picked by noise, tell of the odds along x₀ what any half does."""
    theta = LOGISTIC[1] | {"coefficients": [2, 0], "mean": [0, 0]}
    kind = sr.SelectiveLabels(lambda x, _: special.expit(3 * x[..., 1] ** 2 - 2))
    info = sr.fisher_information(LOGISTIC[0], theta, kind=kind)
    kept = [stats.norm.expect(lambda z, k=k: z**k * special.expit(3 * z**2 - 2)) for k in (0, 2)]
    np.testing.assert_allclose(
        np.diag(info.marginal)[-2:] / np.diag(info.joint)[-2:], kept, rtol=1e-4
    )


def test_covariate_shift_teaches_the_same_odds():
    """With its own mean, a domain is the regression on a design that lies elsewhere."""
    model = sr.LogisticModel(1)
    theta = {"mean": [0], "covariance": [[1]], "log_odds": 0.5, "coefficients": [2]}

    def design(mean):
        doubt = stats.norm.pdf(GRID, mean) * stats.logistic.pdf(0.5 + 2 * GRID) * 0.005
        return np.array([[doubt @ GRID ** (i + j) for i in (0, 1)] for j in (0, 1)])

    plain = np.trace(design(0) @ np.linalg.inv(20 * design(0) + 300 * design(1.5))) / 2
    risk = sr.asymptotic_risk(model, theta, 20, extra={sr.OtherDomain({"mean": [1.5]}): 300})
    assert risk == pytest.approx(plain, rel=1e-8)


def test_real_labels_kept_at_random_are_part_labeled_and_part_unlabeled():
    model, kind = sr.AdditiveGaussian(), sr.SelectiveLabels(lambda x, _, q: q, {"q": 0.25})
    assert sr.asymptotic_risk(model, [0, 1], 10, extra={kind: 400}) == pytest.approx(
        sr.asymptotic_risk(model, [0, 1], 110, 300), rel=1e-6
    )
    moved = sr.fisher_information(model, [0, 1], kind=sr.OtherDomain({"mu": 3}))
    np.testing.assert_allclose(moved.spectrum, [0, 1], atol=1e-12)


def test_a_chance_that_jumps_in_x():
    kind = sr.SelectiveLabels(lambda x, _: x > 0.7)
    rest = sr.SelectiveLabels(lambda x, _: x <= 0.7)
    assert sr.asymptotic_risk(MODEL, THETA, 0, extra={kind: 100, rest: 100}) == pytest.approx(
        sr.asymptotic_risk(MODEL, THETA, 100, 100), rel=1e-6
    )


SYMMETRIC = sr.MixtureModel(
    lambda mu: {-1: (0.5, stats.norm(-mu)), 1: (0.5, stats.norm(mu))}, bounds={"mu": (-4, 4)}
)


@pytest.mark.parametrize(
    ("case", "kind", "cause"),
    [
        ((MODEL, THETA), sr.NoisyLabels(CROWD, known=False), "classes 0 and 1 swapped"),
        ((SYMMETRIC, 1), sr.NoisyLabels(CROWD, known=False), "classes -1 and 1 swapped"),
        (LOGISTIC, sr.NoisyLabels(CROWD, known=False), "classes 0 and 1 swapped"),
        (THREE, sr.NoisyLabels(COARSE), "classes 0 and 1 swapped"),
        ((MODEL, THETA), sr.OtherDomain(SHIFT), "alters the rule"),
    ],
)
def test_data_that_cannot_identify_the_rule_is_refused(case, kind, cause):
    for function in sr.asymptotic_risk, sr.exchange_rate:
        with pytest.raises(ValueError, match=f"{type(kind).__name__}.*cannot identify.*{cause}"):
            function(*case, [0, 5], extra={kind: 100})


def test_known_zeros_or_known_laws_name_the_classes():
    positive, crowd = sr.NoisyLabels(POSITIVE, known=False), sr.NoisyLabels(CROWD, known=False)
    assert 0 < sr.asymptotic_risk(MODEL, THETA, 0, extra={positive: 100}) < 1
    assert 0 < sr.asymptotic_risk(sr.CastelliCover(), 0.3, 0, extra={crowd: 100}) < 1


class Halved(Offset):
    def logpdf(self, law, x, y, offset):
        return super().logpdf(law, x, y, offset) - np.log(2)


class Reversed(Offset):
    def draw(self, law, size, rng, offset):
        return super().draw(law, size, rng, -offset)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Halved(), "integrates to 0.5"),
        (Reversed(), "density and the sampler disagree"),
        (sr.SelectiveLabels(lambda x, p: np.abs(p[..., 0] - 0.5) < 0.2), "chance jumps"),
        (sr.SelectiveLabels(lambda x, _, cut: 0.2 + 0.5 * (x > cut), {"cut": 1}), "chance jumps"),
    ],
)
def test_a_faulty_kind_is_refused(kind, message):
    with pytest.raises(ValueError, match=message):
        sr.asymptotic_risk(MODEL, THETA, 50, extra={kind: 500})


def test_many_sizes_take_bounded_memory():
    sizes = np.arange(1, 10**6)
    tracemalloc.start()
    sr.asymptotic_risk(*spaced(10), n=100, m=sizes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * sizes.nbytes


@pytest.mark.slow
def test_matrices_given_by_hand_count_for_every_loss():
    model, theta = spaced(2, 0.95)
    info = sr.fisher_information(model, theta)
    halved = sr.FisherInformation(info.joint, info.marginal / 2)
    assert not sr.validate_theorem(model, theta, information=halved, loss="squared", rng=0).passed
