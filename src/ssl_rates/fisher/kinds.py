"""The Fisher information in an example of any kind.

Each matrix is held as a square root R, with I = Rᵀ R, so that a direction of which a kind says
nothing stays null however many examples there are. The model's part of θ is in the coordinates
of `FisherInformation.vectors`, where I_XY = 1 and I_X is diagonal.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax
lazy from scipy.linalg import block_diag

from ..data.faults import examine
from ..data.truth import Rule, Truth
from ..kinds.extended import ExtendedModel, Labeled, Seen, Unlabeled
from ..kinds.kind import Kind
from ..models.family import Family
from ..models.model import Model
from ..models.parameters import Interval
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, blocks, quiet
from ..numerics.refinement import average, refine
from .information import FisherInformation, gram, information_of

NULL = 1e-7
"""A square root this small, relative to a labeled example's, is that of a rounding error."""

_NOISE = 1e-6  # no finer rule is sought: the differences of a chance near 1 are this rough


class KindInformation(FisherInformation):
    """I_XY, and as `marginal` what an example of another kind tells of the model's parameters."""

    _ceiling = np.inf  # where labels go missing can tell more than the labels themselves

    def _title(self) -> str:
        return "Share of a labeled example's information that one of this kind carries"

    def _notes(self) -> list[str]:
        blind = int((self.spectrum == 0).sum())
        notes = [f"This kind alone teaches nothing in {blind} of the directions."] * (blind > 0)
        return [*notes, f"Numerical error: about {self.error:.0e}."]


@quiet
def fisher_information(
    model: Model, theta: Any, *, kind: Kind | None = None, closed_form: bool = True
) -> FisherInformation:
    """Return I_XY and I_X at `theta`, with their spectrum.

    Parameters
    ----------
    model : Model
    theta : mapping, number or sequence
        The parameters by name or, where all are scalars, in order.
    kind : Kind, optional
        Another kind of example, whose information then stands in place of I_X. What it costs to
        estimate the kind's own parameters is taken off. The spectrum may pass 1.
    closed_form : bool, optional
        Whether to use the model's closed form if it has one. Otherwise the squared scores are
        integrated by quadrature.

    Examples
    --------
    >>> info = sr.fisher_information(sr.AdditiveGaussian(), {"mu": 0, "sigma2": 1})
    >>> info.marginal
    array([[0.5  , 0.   ],
           [0.   , 0.125]])
    """
    truth = examine(model, theta)
    information = information_of(truth, closed_form=closed_form)
    if kind is None:
        return information
    (*_, root), error = roots(ExtendedModel(truth.model, [kind]).truths(truth), information)
    size = len(information.names)
    left = without(root[:, :size], whitened(root[:, size:]))
    result = KindInformation(np.eye(size), left.T @ left, names=information.names, error=error)
    result.spectrum[result.spectrum < NULL**2] = 0.0
    result.restate(np.linalg.inv(information.vectors), information.vectors)
    return result


def roots(truths: Sequence[Truth], information: FisherInformation) -> tuple[list[Array], float]:
    """The square root of each information, and the relative error, given the model's own."""
    frame, size = _padded(information.vectors, truths[0]), len(information.names)
    labeled = np.eye(size, len(frame))
    unlabeled = np.sqrt(information.spectrum)[:, None] * labeled
    parts, errors = [labeled, unlabeled[information.spectrum > 0]], [information.error]
    for truth in truths[2:]:
        if isinstance(truth, Seen) and isinstance(truth.model, Labeled | Unlabeled):
            root, error = _moved(truth, frame)
        else:
            root, error = _integrated(truth, frame, unlabeled)
        parts.append(root)
        errors.append(error)
    return parts, max(errors)


def whitened(columns: Array) -> Array:
    """An orthonormal basis for the span of `columns`, whatever their units."""
    lengths = np.linalg.norm(columns, axis=0)
    basis, values, _ = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], False)
    return np.asarray(basis[:, values > NULL**1.5])


def without(root: Array, basis: Array) -> Array:
    """The root of a Schur complement: what is left of `root` across an orthonormal `basis`."""
    return np.asarray(root - basis @ (basis.T @ root))


def square_root(matrix: Array) -> Array:
    """R with Rᵀ R = `matrix`, which has no row for an eigenvalue that is mere rounding."""
    values, vectors = np.linalg.eigh(matrix)
    held = values > NULL**2 * values[-1]
    return np.asarray((vectors[:, held] * np.sqrt(values[held])).T)


def _padded(matrix: Array, truth: Truth) -> Array:
    """A change of the model's coordinates that leaves the kinds' own parameters as they are."""
    return np.asarray(block_diag(matrix, np.eye(truth.model.space.size - len(matrix))))


def _moved(truth: Seen, frame: Array) -> tuple[Array, float]:
    """Another domain: Jᵀ I J, from the model's information there and the slopes J of its θ."""
    view, there = truth.model, information_of(truth.parent)
    assert isinstance(view, Labeled | Unlabeled)
    moved = view._at(view.space.shift(truth.theta, 1e-30j * frame.T))  # the complex step
    root = np.linalg.solve(there.vectors, view.model.space.entries(moved).imag.T * 1e30)
    if isinstance(view, Unlabeled):
        root = (np.sqrt(there.spectrum)[:, None] * root)[there.spectrum > 0]
    return root, there.error


def _integrated(truth: Truth, frame: Array, unlabeled: Array) -> tuple[Array, float]:
    """Any other kind, by quadrature. If its x is the model's own, that part is known: I_X."""
    size, scored, axes = len(unlabeled), truth, frame
    if isinstance(truth, Seen) and truth.model.classes is not None:
        scored, own = _of_logits(truth)
        axes = frame[[*range(size), *own]]

    def on(rule: Rule) -> tuple[Array, float]:
        if not isinstance(truth, Seen):
            total = np.zeros_like(frame)
            for part, of_x, of_y in truth.score_blocks(rule):
                total += gram((of_x + of_y) @ frame, part.mass * np.exp(part.log_p))
            return total, truth.cost(rule)
        total = unlabeled.T @ unlabeled
        for rows in blocks(len(rule.x), len(rule.y) * len(frame), size=2**21):
            part = rule.take(rows)
            of_y = scored.split_scores(part)[1]
            if scored is not truth:
                of_y = _chained(of_y, part, truth.parent)
            total += gram(of_y @ axes, part.mass * np.exp(part.log_p))
        return total, 3 * truth.parent.cost(rule)

    def units(matrix: Array) -> Array:
        own = np.sqrt(np.diag(matrix)[size:])
        return np.asarray(np.r_[np.ones(size), np.where(own > 0, own, 1.0)])

    def distance(new: Array, old: Array) -> float:
        change = (new - old) / np.outer(units(new), units(new))
        return max(0.0, float(np.abs(np.linalg.eigvalsh(change)).max()) - _NOISE)

    def summary(matrix: Array) -> Array:
        scale = units(matrix)
        return np.concatenate([np.linalg.eigvalsh(matrix / np.outer(scale, scale)), np.log(scale)])

    if truth.grids(for_hessians=(seen := isinstance(truth, Seen))):
        matrix, error = refine(lambda level: on(truth.rule(level, for_hessians=seen)), distance)
    else:
        matrix, error, *_ = average(lambda level, seed: on(truth.scattered(level, seed)), summary)
    error += _NOISE
    scale = units(matrix)
    return square_root(matrix / np.outer(scale, scale)) * scale, max(error, scored.score_error)


class _Logits(Family):
    """A model at one θ, whose only parameters are shifts of its classes' log densities.

    What a kind shows of the label depends on θ through these alone. So a few numerical
    derivatives and the model's own scores give the kind's, however many parameters there are.
    """

    def __init__(self, truth: Truth) -> None:
        self.truth, self.classes = truth, truth.model.classes
        self.bounds = {"": Interval(shape=truth.model.labels.shape)}

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.truth.model.generate(self.truth.theta, size, rng)

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        table = self.truth.model.log_table(self.truth.thetas, x.reshape(-1, x.shape[-1]))
        table = table.reshape(len(table), -1, x.shape[-2])
        return np.asarray(table.repeat(thetas.count // table.shape[1], 1) + thetas[""].T[..., None])


def _of_logits(truth: Seen) -> tuple[Truth, list[int]]:
    """The same kind of example of `_Logits`, and where its own parameters lie in the whole θ."""
    extended, logits = truth.view.extended, _Logits(truth.parent)
    kind = extended.kinds[extended.views.index(truth.view) - 2]
    twin = ExtendedModel(logits, [kind])
    theta = twin.true({"": np.zeros(len(logits.labels))})
    return Truth(twin.views[2], theta, pilot_size=512), extended.columns(kind)


def _chained(scores: Array, rule: Rule, parent: Truth) -> Array:
    """Scores in the model's parameters, from `scores` in the logits; the kind's own follow."""
    y, log_mass = (a[:, 0] for a in parent.model.label_rule(parent.thetas, rule.x))
    of_y = parent.split_scores(replace(rule, y=y, log_p=np.log(softmax(log_mass, 0))))[1]
    of_model = np.einsum("jbk,kbd->jbd", scores[..., : len(y)], of_y)
    return np.concatenate([of_model, scores[..., len(y) :]], 2)
