"""The conditions of Theorem 1 and Lemma 2, checked from a model's density and sampler."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.faults import MovingSupportError, check_model, examine
from ..data.truth import Truth
from ..display.tables import Table
from ..fisher.information import InertParameterError, information_of
from ..models.model import Model
from ..numerics.arrays import Array, blocks, log_sum_exp, quiet
from .massart import massart_beta, massart_odds
from .tails import TYPICAL, Rays

_MAX_PROBED = 20  # parameters; Condition 3 has a statistic for each pair


@dataclass(frozen=True)
class Finding:
    """Whether a condition holds (None if undecided), and why."""

    holds: bool | None
    reason: str


@dataclass(frozen=True, repr=False)
class Conditions(Table):
    """A `Finding` for each of the keys 1, 2, 3, 4 and ``"massart"``."""

    findings: dict[int | str, Finding]

    def __getitem__(self, condition: int | str) -> Finding:
        if condition not in self.findings:
            raise KeyError(f"the conditions are {list(self.findings)}, not {condition!r}")
        return self.findings[condition]

    def to_dict(self) -> dict[str, list[Any]]:
        words = {True: "yes", False: "no", None: "undecided"}
        return {
            "condition": [str(key) for key in self.findings],
            "holds": [words[f.holds] for f in self.findings.values()],
            "reason": [f.reason for f in self.findings.values()],
        }

    def _title(self) -> str:
        return "The paper's conditions"

    def _notes(self) -> list[str]:
        return ["They are sufficient, not necessary; 2 to 4 are probed numerically, not proved."]


@quiet
def check_conditions(model: Model, theta: Any) -> Conditions:
    """Check Conditions 1 to 4 and Massart's at `theta`.

    ``report[c].holds`` is True, False or None (undecided), and ``report[c].reason`` says why.
    Massart's condition is checked at `theta` alone, which is all that `massart_beta` needs.

    Examples
    --------
    >>> report = sr.check_conditions(sr.AdditiveGaussian(), {"mu": 0, "sigma2": 1})
    >>> [report[c].holds for c in (1, 2, 3, 4)]
    [True, True, True, False]
    """
    model = check_model(model)
    keys: list[int | str] = [1, 2, 3, 4, "massart"]
    try:
        truth = examine(model, theta)
    except MovingSupportError as error:
        rest = [Finding(None, "not checked, since the support moves")] * 4
        return Conditions(dict(zip(keys, [Finding(False, str(error)), *rest], strict=True)))
    findings = [_first(truth), *_tails(truth), _massart(truth)]
    return Conditions(dict(zip(keys, findings, strict=True)))


def _first(truth: Truth) -> Finding:
    try:
        information = information_of(truth)
    except InertParameterError as error:
        return Finding(False, str(error))
    spectrum, doubt = information.spectrum, min(max(10 * information.error, 1e-11), 1e-7)
    unclear = None
    for side, near, fault in (
        (0, spectrum < doubt, "I_X is singular: only labels teach some direction"),
        (1, spectrum > 1 - doubt, "I_XY − I_X is singular: labels add nothing in some direction"),
    ):
        if near.any():  # an exact zero shows as a score that vanishes at every node
            rule = truth.rule(0, for_hessians=True)
            rule = rule.take(slice(None, None, 1 + len(rule.x) // 2048))
            scores = truth.split_scores(rule)[side] @ information.vectors[:, near]
            rows = scores[np.isfinite(rule.log_p)] if side else scores[rule.mass > 1e-12]
            if np.linalg.svd(rows, compute_uv=False)[-1] < 1e-9 * np.sqrt(len(rows)):
                return Finding(False, fault)
            unclear = Finding(None, f"a share in the spectrum is too near {side} to tell")
    if not truth.model.trusted and _rough(truth):
        return Finding(None, "the log density seems not to be twice differentiable in theta")
    shares = f"from {spectrum[0]:.4g} to {spectrum[-1]:.4g}"
    return unclear or Finding(True, f"I_XY > I_X > 0: the spectrum runs {shares}")


def _rough(truth: Truth) -> bool:
    """Whether second differences at two steps disagree, as they do across a kink."""
    model, scores = truth.model, truth.numerical_scores
    here = model.log_joint(truth.thetas, *truth.pilot)
    moved = model.log_joint(scores.stencil(1.0), *truth.pilot)
    a, b, c, d = moved.reshape(4, model.space.size, -1) - here
    near, far = a + b, (c + d) / 4
    scale = np.abs(near) + np.abs(far) + np.median(a**2, axis=1, keepdims=True) + 1e-11
    return bool(((np.abs(near - far) > 0.05 * scale) & (np.abs(a) < 0.05)).any())


def _statistics(truth: Truth, x: Array, y: Array) -> list[Array]:
    """The exponents of Conditions 2, 3 (joint, then marginal) and 4, each as (count, rows).

    A step moves log p by about 2⁻⁸, so derivatives are per 2⁸ steps, to be of order 1. The marginal
    and cross terms of Conditions 2 and 4 follow from the joint ones by convexity.
    """
    model, steps = truth.model, np.diag(truth.numerical_scores.steps)
    j, k = np.triu_indices(len(steps))
    plus, minus = steps[j] + steps[k], steps[j] - steps[k]
    moves = [0 * steps[:1], steps, -steps, plus, -plus, minus, -minus]
    stencil = model.space.shift(truth.theta, np.vstack(moves))

    def derivatives(log_p: Array) -> tuple[Array, Array, Array]:
        here, up, down, a, b, c, d = np.split(log_p, np.cumsum(list(map(len, moves[:-1]))), -2)
        return here, (up - down) * 2.0**7, (a + b - c - d) * 2.0**14

    if model.classes is None:
        here, score, hessian = derivatives(model.log_joint(stencil, x, y))
        marginal = derivatives(model.log_marginal(stencil, x))[2]
    else:  # the mean of the joint Hessian given x, plus the covariance of the score
        each = derivatives(model.log_table(stencil, x))
        here, score, hessian = (np.take_along_axis(a, y[None, None], 0)[0] for a in each)
        p = np.exp(each[0] - log_sum_exp(each[0]))
        scores, hessians = (np.where(p > 0, a, 0.0) for a in each[1:])
        scores -= (p * scores).sum(0)
        marginal = (p * (hessians + scores[:, j] * scores[:, k])).sum(0)
    nearby = model.space.shift(truth.theta, 16 * np.vstack([steps, -steps]))
    noise = 2.0**16 * 1e-14 * (1 + np.abs(here))  # rounding, as a second difference shows it
    ratio = here - model.log_joint(nearby, x, y)
    return [ratio - noise, hessian - noise, marginal - noise, (score**2).sum(0, keepdims=True)]


def _tails(truth: Truth) -> list[Finding]:
    model = truth.model
    if model.space.size > _MAX_PROBED:
        return [Finding(None, f"tails are not probed past {_MAX_PROBED} parameters")] * 3
    rays, (x, y) = Rays(truth), (a[:TYPICAL] for a in truth.pilot)
    x, y, width = np.vstack([x, rays.x]), np.r_[y, rays.y], len(model.labels) * model.space.size**2
    parts = [_statistics(truth, x[i], y[i]) for i in blocks(len(x), width, size=2**20)]
    both = [np.hsplit(np.hstack(part), [len(x) - len(rays.x)]) for part in zip(*parts, strict=True)]
    typical, verdicts = [near for near, _ in both], [rays.judge(far, near) for near, far in both]
    if (model.n_features > 1 or model.classes is None) and len(rays.x):
        # Rays can miss a ridge: one that the draws reveal, or a decision boundary.
        for i in (0, 1, 3):
            size = np.abs(typical[i])
            if verdicts[i] and (typical[i].max(1) > 8 * np.quantile(size, 0.99, 1) + 1e-6).any():
                verdicts[i] = None
        if model.classes is not None and verdicts[2] and not verdicts[3]:
            verdicts[2] = None
    if model.classes is None and not model.trusted and verdicts[2] is False:
        verdicts[2] = None  # the integral over the label is not to be trusted so far out
    third = False if False in verdicts[1:3] else verdicts[1] and verdicts[2]
    growth = {
        True: "grows no faster than −log p in any tail probed",
        False: "outgrows −log p in a tail, so its exponential has an infinite mean",
        None: "may outgrow −log p in a tail: the evidence is weak",
    }
    names = ("the log likelihood ratio", "the log density's Hessian", "the squared score")
    found = (verdicts[0], third, verdicts[3])
    return [Finding(v, f"{name} {growth[v]}") for name, v in zip(names, found, strict=True)]


def _massart(truth: Truth) -> Finding:
    if truth.model.classes is None:
        return Finding(False, "labels are real, so no label leads all others by fixed odds")
    odds = massart_odds(truth)
    if np.isnan(odds):
        return Finding(None, "no tie between classes was found, but the search cannot rule one out")
    if odds == 1:
        return Finding(False, "the two likeliest classes tie, or come as near to it as one likes")
    return Finding(True, f"the odds are at least {odds:.6g}, so beta is {massart_beta(odds):.4g}")
