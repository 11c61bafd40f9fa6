"""`assess`: from a table to a learning curve, and a verdict on its unlabeled rows."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..data.containers import read_table
from ..display.tables import shown
from ..losses.base import Loss
from ..losses.standard import BrierLoss, LogLoss, ZeroOneLoss
from ..models.model import Model
from ..numerics.arrays import Array, Seed, quiet
from ..numerics.checks import generator
from ..numerics.parallel import Workers, mapper
from ..tables.candidates import UNIFORM, Candidate, Outside, Stacked, task_of
from ..tables.learner import StackedLearner
from ..tables.pilot import POOL, Pilot, Sample, Task, pulled, read_pilot
from .extrapolation import extrapolate
from .model_report import ModelAssessment
from .parametric import assess_model
from .report import Assessment
from .trials import Trials, regret, run_trials

_LEAST_GROUPS = 8  # so that a quarter of them can still hold one out
_ALIKE = 0.01  # how often rows of one population may be said to differ


@quiet
def assess(
    x: Any,
    y: Any,
    x_unlabeled: Any = None,
    *,
    learner: Any = None,
    model: Model | None = None,
    loss: str | Loss | None = None,
    task: Task = None,
    groups: Any = None,
    semi_supervised: bool | None = None,
    unlabeled: Any = None,
    rng: Seed = None,
    workers: Workers = 1,
    progress: bool | None = None,
) -> Assessment | ModelAssessment:
    """Forecast a learner's loss from a pilot, and tell what its unlabeled rows are worth.

    Parameters
    ----------
    x : table
        An array, or a pandas, polars or Arrow table, with columns of any type and missing cells.
    y : array_like, or the name of a column of `x`
        Classes or real numbers. A row whose label is missing is unlabeled.
    x_unlabeled : table, optional
        More unlabeled rows.
    learner : optional
        A scikit-learn estimator or pipeline, or any object with ``fit`` and ``predict``. Copies
        of it get the table as it was given. By default, `StackedLearner`.
    model : Model, optional
        In place of a `learner`: a parametric model, to be tested and to forecast by theory.
    loss : {"log", "squared", "zero_one"}, optional
        By default, log loss for classes and squared loss for a real label. With a `model` the
        default is log loss, and a `CustomLoss` will do too.
    task : {"classification", "regression"}, optional
        By default, regression if the labels have fractions or seldom repeat.
    groups : array_like or the name of a column, optional
        Rows with one value here, such as one customer's, are held out together.
    semi_supervised : bool, optional
        Whether the learner gets the unlabeled rows. By default it does if its ``fit`` takes
        `x_unlabeled`, or its last step is from this package or from ``sklearn.semi_supervised``.
    unlabeled : value or collection, optional
        What else in `y` marks a row without a label.
    rng : int or Generator, optional
    workers : int or map-like callable, optional
        Where the fits run. It never changes the result.
    progress : bool, optional
        By default a bar appears after two seconds, if tqdm is installed.

    Returns
    -------
    Assessment

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=400)
    >>> x = rng.normal(size=(400, 10)) * (1 + y[:, None])  # the classes differ in spread
    >>> report = sr.assess(x[:40], y[:40], x[40:], rng=0)
    >>> report.verdict
    'helps'
    >>> report.plan(label_cost=1, unlabeled_cost=0.01, budget=50).cost <= 50
    True
    """
    if model is not None:
        names = "learner", "task", "groups", "semi_supervised"
        others = zip(names, (learner, task, groups, semi_supervised), strict=True)
        if stray := [name for name, value in others if value is not None]:
            raise ValueError(
                f"{stray[0]}= does not go with model=; to use it, give the model as "
                "learner=MaximumLikelihood(model)"
            )
        x, pool, y = pulled("y", y, read_table("x", x), read_table("x_unlabeled", x_unlabeled))
        options: dict[str, Any] = {"rng": rng, "workers": workers, "progress": progress}
        return assess_model(
            x, y, pool, model=model, loss=loss or "log", unlabeled=unlabeled, **options
        )

    spread, rng = mapper(workers), generator(rng)
    learner = StackedLearner() if learner is None else learner
    made_for = task_of(learner)
    pilot = read_pilot(x, y, x_unlabeled, task or made_for, unlabeled, groups, rng)
    sample, m = pilot.sample, len(pilot.unlabeled)
    if (count := sample.groups.max() + 1) < _LEAST_GROUPS:
        raise ValueError(
            f"assess needs at least {_LEAST_GROUPS} labeled rows that are neither copies nor of "
            f"one group, but y holds {count}"
        )
    scored = _loss(loss, pilot, learner)
    candidate: Candidate
    if type(learner) is StackedLearner:
        candidate = Stacked(pilot, semi_supervised)
    else:
        flat = not nw.dependencies.is_into_dataframe(x) and np.ndim(x) == 1
        candidate = Outside(learner, pilot, semi_supervised, flat)
    trials = run_trials(candidate, sample, scored, rng, spread, progress)
    ceiling = 1.0 if isinstance(scored, ZeroOneLoss) else np.inf
    curve = extrapolate(trials, sample.groups, m, candidate.most, ceiling, rng)
    fitted = candidate.fitted(pilot, int(rng.integers(2**31)))

    doubt, remarks = "", _remarks(candidate, fitted, trials, pilot, scored)
    if not candidate.semi_supervised:
        doubt = "This learner gets the labeled rows alone, so unlabeled rows change nothing."
    elif trials.alike < _ALIKE:
        doubt = "The labeled rows are unlike the unlabeled ones, so they cannot tell if those help."
    return Assessment(
        fitted,
        curve,
        scored.name,
        pilot.summary(as_given=isinstance(candidate, Outside)),
        [_scale(sample, scored, curve.loss(curve.n, m).estimate), *remarks],
        _points(trials),
        doubt,
        2 * len(sample.y) * trials.hidden,
    )


def _loss(loss: str | Loss | None, pilot: Pilot, learner: Any) -> Loss:
    """Read `loss=`. For a real label the result gives only the name."""
    losses = [LogLoss(), BrierLoss(), ZeroOneLoss()]
    if pilot.classes is None:
        subject, losses = "a real label", losses[1:2]
    elif not hasattr(learner, "predict_proba"):
        subject, losses = "a learner without predict_proba", losses[2:]
    else:
        subject = "classes"
    for each in losses:
        if loss is None or loss == each.name:
            return each
    raise ValueError(
        f"loss={loss!r:.80} is unknown or needs a model=; for {subject}, use one of {losses}"
    )


def _remarks(
    candidate: Candidate, fitted: Any, trials: Trials, pilot: Pilot, loss: Loss
) -> list[str]:
    """What a reader must know of the learner, and of how it was measured."""
    outside, many = isinstance(candidate, Outside), len(pilot.unlabeled) > POOL
    coded = isinstance(candidate, Outside) and candidate.names is not pilot.classes
    sentences = {
        f"The labeled and unlabeled rows differ (p = {trials.alike:.1g}), as when labels are "
        "picked class by class or come from another population. All losses here are for rows "
        "like the labeled ones.": trials.alike < _ALIKE,
        "The pilot has few unlabeled rows or none, so some labels were hidden to measure what "
        "such rows bring.": trials.hidden,
        f"The learner was measured with {POOL:,} of the unlabeled rows, chosen at random"
        + ("." if outside else ". It uses no more, so more would bring nothing."): many
        and candidate.semi_supervised,
        f"Its log loss is taken after mixing in {UNIFORM:.1%} of the uniform law.": outside
        and loss.name == "log",
        "It knows the classes by their places in sorted order, from 0.": coded,
    }
    name = f"Learner: {getattr(candidate, 'name', fitted)}."
    return [name, *(sentence for sentence, holds in sentences.items() if holds)]


def _scale(sample: Sample, loss: Loss, now: float) -> str:
    """What the loss means: beside a guess that ignores the columns, and in the label's units."""
    labels = sample.targets()
    guess = regret(loss, labels, labels.mean(0)).mean()
    typical = f" The typical error is now {shown(now**0.5)}." * (not sample.classes)
    return f"For scale, a guess that ignores the columns has {shown(guess)}.{typical}"


def _points(trials: Trials) -> list[Array]:
    """For each arm that was measured at every level: sizes, held-out losses and their errors."""
    rows = trials.by_row(trials.test)[:, : 1 + trials.pool.all()].swapaxes(0, 1)
    return [np.array([trials.sizes, arm.mean(1), arm.std(1) / arm.shape[1] ** 0.5]) for arm in rows]
