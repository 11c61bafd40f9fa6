"""`assess(model=)`: a parametric model tested on a pilot, with its theory."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from ..data.faults import check_model, examine
from ..data.inputs import read_training, require_labels
from ..kinds.extended import ExtendedModel
from ..learners.evidence import Evidence, Pilots, log_losses
from ..learners.fitting import maximum
from ..learners.maximum_likelihood import MaximumLikelihood, check_sound
from ..learners.objective import Objective
from ..learners.predictive import Predictive
from ..losses.base import Loss
from ..losses.standard import LogLoss, as_loss
from ..models.family import Family
from ..models.model import Model
from ..models.rows import Fits, Rows
from ..models.space import Thetas
from ..numerics.arrays import Array, Seed
from ..numerics.checks import generator
from ..numerics.parallel import Workers, mapper, progress_bar, tracked
from .forecast import Forecast, replicates
from .model_report import Change, ModelAssessment, Verdict
from .trials import regret

MAX_PARAMETERS = 5000  # the forecast stops earlier, at the limit of the theory
_USELESS = 1e9  # an exchange rate that only rounding keeps finite
_WORST = 30.0  # nats for one row, so that a class of probability 0 can be averaged
_FAULTS = {
    "same classifier": "labeled and unlabeled rows point to different classifiers",
    "same population": "the unlabeled rows seem to be from another population",
    "features fit the model": "the features do not follow the model",
}


def assess_model(
    x: Any,
    y: Any,
    x_unlabeled: Any,
    *,
    model: Model,
    loss: str | Loss,
    unlabeled: Any,
    rng: Seed,
    workers: Workers,
    progress: bool | None,
) -> ModelAssessment:
    """Test on a pilot whether unlabeled rows, at full weight, help or hurt `model`."""
    spread, stream = mapper(workers), generator(rng)
    model = check_model(model, MAX_PARAMETERS, "assess")
    check_sound(model)
    loss = as_loss(loss, model)
    data, schema = read_training(model, x, y, x_unlabeled, unlabeled=unlabeled)
    labeled, pool = (rows.merged() for rows in data)
    n, m = labeled.sizes[0], pool.sizes[0]
    if n < 2:
        raise ValueError(f"assess needs at least 2 labeled rows, but y holds {n:.0f}")
    require_labels(data, schema)
    model.check_data(data[0], data[1], schema.column_names)

    def fit(labeled: Rows, unlabeled: Rows, near: Thetas | None) -> Fits:
        return maximum(Objective(ExtendedModel(model), (labeled, unlabeled)), stream, near)

    shown, hidden = (labeled, None) if m else _hide_labels(model, labeled, stream)
    tested = pool if hidden is None else Rows.of(hidden.x, None, hidden.counts[0])
    with progress_bar(progress, 21 + replicates(model), "assess") as advance:
        run = partial(tracked, spread, advance, 1)
        pilots = Pilots.of(model, shown, tested, fit, stream)
        if faults := pilots.full.faults or pilots.alone.faults:
            raise ValueError(faults[0])
        advance(10)
        evidence = pilots.weigh(stream)
        advance(10)
        weights = evidence.weights[evidence.choice[0]] if m else np.ones(1)
        fits = evidence.fits[evidence.choice[0]] if m else fit(labeled, pool, None)
        learner, remarks = MaximumLikelihood.fitted(schema, weights, fits), _remarks(pilots, hidden)
        try:
            truth = examine(model, learner.theta_)
            forecast = Forecast.of(truth, labeled, m, weights[0], loss, fit, stream, run)
            rate = forecast.theory.exchange_rate(n, m)
        except ValueError as error:
            forecast, rate = None, np.array(np.nan)
            remarks.append(f"There is no forecast: {error}.")

    p_values, harm = evidence.p_values, expit(evidence.if_wrong[-1, 0])  # nats are log odds
    if hidden is not None:  # those labels are a second test, and the better judge of the harm
        _, change, error_bar, *_ = _held_out(pilots, evidence, hidden, LogLoss())
        harm = ndtr(np.nan_to_num(change[-1] / error_bar[-1]))
        p_values[0] = min(1.0, 2 * p_values[0, 0], 2 * (1 - harm))
    verdict, reason, passed = _judge(pilots, p_values, harm)
    if verdict == "helps" and rate > _USELESS:
        verdict, reason = "undecided", "Under this model, unlabeled rows say nothing of the label."
    return ModelAssessment(
        verdict=verdict,
        reason=reason,
        passed=passed,
        p_values=dict(zip(_FAULTS, p_values[:, 0].tolist(), strict=True)),
        n=round(n),
        m=round(m),
        loss=loss,
        learner=learner,
        _tested=(round(shown.sizes[0]), round(tested.sizes[0])),
        _weights=evidence.weights[:, 0].tolist(),
        _held_out=_held_out(pilots, evidence, hidden, loss),
        _forecast=forecast,
        _remarks=remarks,
    )


def _judge(pilots: Pilots, p_values: Array, harm: float) -> tuple[Verdict, str, bool]:
    """The verdict, its reason, and whether the model is likelier right than wrong.

    `harm` is the chance that full weight does harm if the model is wrong. "helps" takes the longer
    odds, since it is the verdict on which rows are bought.
    """
    doubt, failed = pilots.doubt(p_values)[0], p_values[:, 0] <= max(0.01, p_values.min())
    chance = doubt * harm
    verdict: Verdict = "helps" if chance < 0.25 else "hurts" if chance > 0.5 else "undecided"
    if doubt < 0.5 and verdict == "helps":
        reason = "Labeled and unlabeled rows point to the same classifier, and the model fits both"
        slight = "; but the classes overlap so much that the gain is slight, if any"
        return verdict, f"{reason}{slight if pilots.faint[0] else ''}.", True
    faults = ", and ".join(np.array(list(_FAULTS.values()))[failed])
    outcome = {
        "helps": "but full weight still seems to predict the labels better",
        "hurts": "so full weight pulls the fit away from the labels",
        "undecided": "but the labels do not settle whether full weight does harm",
    }
    opening = f"there is a slight sign that {faults}" if doubt < 0.5 else faults
    return verdict, f"{opening.capitalize()}, {outcome[verdict]}.", bool(doubt < 0.5)


def _remarks(pilots: Pilots, hidden: Rows | None) -> list[str]:
    remarks, labeled = [], pilots.labeled
    if pilots.least[0]:
        cause = pilots.fit(labeled, pilots.unlabeled.scaled(0.0), None).faults[0]
        remarks.append(
            f"The labeled rows cannot be fitted alone ({cause}), so a weight of "
            f"{pilots.least[0]:.2g} on the unlabeled rows stands in for labels alone."
        )
    if hidden is not None:
        remarks.append(
            f"Every row is labeled, so {hidden.sizes[0]:,.0f} labels were hidden for the tests and "
            "used to score the fits. The learner and the forecast use all labels."
        )
    return remarks


def _hide_labels(model: Family, rows: Rows, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Split a fully labeled pilot into the rows that keep their labels, and the others."""
    total = rows.sizes[0]
    n = min(total // 2, max(10 * (model.n_features + len(model.labels)), total // 11))
    kept = np.zeros_like(rows.counts)
    groups = rows.y if model.classes else np.zeros(len(rows.y), int)
    for k in np.unique(groups):  # each class in proportion, and never left without a label
        counts = rows.counts[0, groups == k].astype(int)
        share = max(1, round(counts.sum() * n / total))
        kept[0, groups == k] = rng.multivariate_hypergeometric(counts, share)
    if kept.sum() == total:
        raise ValueError("every class has one row, so no label can be hidden; give more rows")
    hidden = replace(rows, counts=rows.counts - kept)
    return replace(rows, counts=kept).occupied(), hidden.occupied()


def _held_out(pilots: Pilots, evidence: Evidence, hidden: Rows | None, loss: Loss) -> Change:
    """The loss at each weight on the `hidden` labels, or else by cross-validation."""
    model, parts = pilots.model, []
    tests, fits = (evidence.held, evidence.refits) if hidden is None else (hidden, evidence.fits)
    for k in range(len(tests.counts)):
        if (rows := tests.one(k)).counts.size and not any(k in fit.faults for fit in fits):
            losses = [_losses(model, fit.thetas.take(slice(k, k + 1)), loss, rows) for fit in fits]
            parts.append(np.vstack([rows.counts, losses]))
    rows, n = pilots.labeled, pilots.labeled.sizes[0]
    if hidden is None and model.classes and (unseen := ~tests.counts.any(0)).any():
        # A fit without these rows would lack their class. The rule of succession gives it 1/(n+1).
        rows, count = rows.part(np.flatnonzero(unseen)), len(model.labels)
        sure = np.eye(count)[rows.y]
        losses = [regret(loss, sure, np.where(sure, 1, n / (count - 1)) / (n + 1))] * len(fits)
        parts.append(np.vstack([rows.counts, losses]))
    counts, table = np.split(np.hstack([np.empty((1 + len(fits), 0)), *parts]), [1])
    mean, total = table @ counts[0] / counts.sum(), counts.sum()
    deviation = table - table[0] - (mean - mean[0])[:, None]
    noise, *error = np.sqrt(
        np.vstack([table[0] - mean[0], deviation]) ** 2 @ counts[0] / total / (total - 1)
    )
    fitted = n if hidden is not None else n * (1 - 1 / len(tests.counts))
    return Change(mean, mean - mean[0], np.array(error), noise, fitted)


def _losses(model: Family, thetas: Thetas, loss: Loss, rows: Rows) -> Array:
    """The loss on each row under one θ."""
    if isinstance(loss, LogLoss):
        losses: Array = log_losses(model, thetas, rows)[0]
        return losses.clip(max=_WORST) if model.classes else losses
    log_q, y = Predictive.plug_in(model, thetas).law(rows.x)
    if model.classes is None:
        return loss.regret(np.zeros((1, len(rows.y))), loss.decide(log_q, y), rows.y[None])
    return regret(loss, np.eye(len(y))[rows.y], np.exp(log_q.T))
