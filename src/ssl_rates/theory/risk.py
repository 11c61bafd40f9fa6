"""`asymptotic_risk`, `exchange_rate` and `risk_terms`: what the theory says of given sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.faults import examine
from ..kinds.kind import Kind
from ..losses.base import Loss
from ..losses.standard import as_loss
from ..models.model import Model
from ..numerics.arrays import Array, plain, quiet
from ..numerics.checks import all_sizes, warn
from .belief import Belief, is_own
from .first_order import Curve, rate
from .identification import check_identified
from .population import Population
from .terms import RiskTerms
from .wrong_model import WrongModel, own_curve


def learner_curve(population: Population, learner: Any, *, unlabeled: bool) -> Curve:
    """The theory of a user's `learner=`, for sizes that include `unlabeled` examples or not."""
    if learner is None:
        return population.curve
    if not is_own(learner):
        raise TypeError(
            "only MaximumLikelihood and BayesMixture have a theory, not "
            f"{learner!r:.80}; simulate it with excess_risk"
        )
    belief = Belief(population, learner)
    if belief.weight == "auto" and unlabeled and not belief.true:
        raise ValueError(
            "unlabeled_weight='auto' has no theory under a wrong model; give a number, such as "
            "unlabeled_weight=1, or simulate it with excess_risk"
        )
    if isinstance(curve := own_curve(belief), WrongModel) and curve.diverges:
        raise ValueError(
            "this learner has no first-order risk, since the truth's tails are too heavy for the "
            "learner's model; simulate it with excess_risk"
        )
    return curve


def _curve(
    model: Model,
    theta: Any,
    loss: str | Loss,
    kinds: Sequence[Kind],
    sizes: Sequence[Array],
    learner: Any,
    *,
    unlabeled: bool = False,
) -> tuple[Population, Curve]:
    """The theory for a user's arguments, once it is known to apply at `sizes`."""
    truth = examine(model, theta)
    population = Population(truth, as_loss(loss, truth.model), kinds)
    curve = learner_curve(population, learner, unlabeled=unlabeled or bool(sizes[1].any()))
    if kinds and (not isinstance(curve, WrongModel) or curve.belief.true):
        check_identified(truth, kinds, population.curve, sizes)
    error = curve.error_at(*sizes) if isinstance(curve, WrongModel) else curve.error
    if error > 0.05:
        cause = "the model has too many features for quadrature; a smaller family would do better"
        if isinstance(curve, WrongModel) and truth.rule(0).exact:
            cause = "the learner's density is too rough for them, or the truth's tails too heavy"
            cause = cause if error == curve.error else "one kind outnumbers another too far"
        warn(f"the integrals behind this result may be off by {error:.0%}, since {cause}")
    return population, curve


@quiet
def asymptotic_risk(
    model: Model,
    theta: Any,
    n: Any,
    m: Any = 0,
    *,
    extra: Mapping[Kind, Any] | None = None,
    loss: str | Loss = "log",
    learner: Any = None,
) -> Any:
    """Return the exact first-order excess risk, Tr[H (n I_XY + m I_X + Σ N_k I_k)⁻¹] / 2.

    H is the Hessian at `theta` of the expected loss of the plug-in rule. The result holds for
    the Bayes mixture and for maximum likelihood alike.

    Parameters
    ----------
    n, m : array_like
        Labeled and unlabeled sizes, which broadcast. ``m=np.inf`` gives the floor that is left
        after unlimited unlabeled data.
    extra : mapping, optional
        The size N_k of each other kind of example, given as `m` is.
    loss : {"log", "squared", "zero_one"} or CustomLoss
    learner : MaximumLikelihood or BayesMixture, optional
        A learner with another model, another unlabeled weight, or other beliefs of the kinds.
        `model` and `theta` are still the truth, and the risk gains a floor; see `risk_terms`.

    Examples
    --------
    >>> risk = sr.asymptotic_risk(sr.CastelliCover(), 0.5, n=100, m=300, loss="zero_one")
    >>> round(1 / risk)  # 4n + 4m/3
    800
    """
    sizes = all_sizes(n, m, extra, unlimited=True)
    return plain(_curve(model, theta, loss, list(extra or ()), sizes, learner)[1].risk(*sizes))


@quiet
def exchange_rate(
    model: Model,
    theta: Any,
    n: Any,
    m: Any = 0,
    *,
    extra: Mapping[Kind, Any] | None = None,
    kind: Kind | None = None,
    loss: str | Loss = "log",
    learner: Any = None,
) -> Any:
    """Return how many more unlabeled examples would do the work of one more labeled one.

    This is (∂risk/∂n) / (∂risk/∂m) for `asymptotic_risk`, whose arguments it takes. It is
    infinite where unlabeled data is of no use. With `kind`, it counts examples of that kind
    instead, of which there are none yet unless `extra` has some.

    Examples
    --------
    >>> sr.exchange_rate(sr.AdditiveGaussian(), [0, 1], n=100, m=[0, np.inf]).round(3)
    array([2.857, 3.5  ])
    """
    sizes, kinds = all_sizes(n, m, extra, unlimited=True), list(extra or ())
    if not np.any(sizes, 0).all():
        raise ValueError("n and m are both 0, but the exchange rate depends on m / n; give n >= 1")
    if kind is not None and kind not in kinds:
        sizes, kinds = [*sizes, np.zeros_like(sizes[0])], [*kinds, kind]
    _, curve = _curve(model, theta, loss, kinds, sizes, learner, unlabeled=kind is None)
    return plain(rate(curve, sizes, 1 if kind is None else 2 + kinds.index(kind)))


@quiet
def risk_terms(
    model: Model,
    theta: Any,
    n: Any,
    m: Any = 0,
    *,
    extra: Mapping[Kind, Any] | None = None,
    loss: str | Loss = "log",
    learner: Any = None,
) -> RiskTerms:
    """Explain `asymptotic_risk`, whose arguments it takes.

    The result has the floor, the bias and variance terms, the θ that the learner tends to, the
    unlabeled weight of least risk, and what one more example of each kind adds or removes.

    Examples
    --------
    >>> theta = {"weights": [0.6, 0.4], "means": [0, 3], "covariances": [1, 2.25]}
    >>> tied = sr.MaximumLikelihood(sr.GaussianMixture(2, 1), unlabeled_weight=1)
    >>> terms = sr.risk_terms(sr.GaussianMixture(2, 1, "diag"), theta, 100, 1000, learner=tied)
    >>> round(terms.floor, 4), terms.change["unlabeled"] > 0
    (0.0864, True)
    """
    sizes = all_sizes(n, m, extra, unlimited=True)
    return RiskTerms.of(*_curve(model, theta, loss, list(extra or ()), sizes, learner), sizes)
