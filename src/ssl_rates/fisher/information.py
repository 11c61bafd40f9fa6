"""The Fisher information in a labeled and in an unlabeled example, and their spectrum."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.linalg import eigvalsh

from ..data.truth import Rule, Truth
from ..display.tables import Table
from ..numerics.arrays import Array, quiet
from ..numerics.checks import numbers
from ..numerics.refinement import Settled, settle

_ROUNDING = 2e-15


class InertParameterError(ValueError):
    """Some change of θ leaves the law of (x, y) as it is."""


class FisherInformation(Table):
    """The two matrices of the paper's Section 4.

    Parameters
    ----------
    joint, marginal : array_like
        I_XY and I_X: symmetric, with I_XY positive definite and 0 ≤ I_X ≤ I_XY.
    names : sequence of str, optional
        The parameters' names.
    error : float, optional
        The numerical error of the matrices, relative to I_XY.

    Attributes
    ----------
    spectrum : ndarray
        The solutions λ of I_X v = λ I_XY v, ascending. Along v, an unlabeled example carries
        the share λ of a labeled one's information.
    shortfall : ndarray
        1 − λ, which keeps its digits where classes are so far apart that λ rounds to 1.
    directions : dict
        For each parameter, its entry in each v, in the order of `spectrum`. Each v is scaled so
        that vᵀ I_XY v = 1.
    error : float
        An estimate of the absolute error in the spectrum.

    Examples
    --------
    >>> sr.FisherInformation(4, 4 / 3).spectrum.round(4)
    array([0.3333])
    """

    _ceiling = 1.0
    _shared_error = np.inf  # the part of `error` that does not average out over the directions

    @quiet
    def __init__(
        self, joint: Any, marginal: Any, *, names: Sequence[str] | None = None, error: float = 0.0
    ) -> None:
        self.joint, self.marginal = _matrix("joint", joint), _matrix("marginal", marginal)
        size = len(self.joint)
        if self.marginal.shape != self.joint.shape:
            raise ValueError(f"joint is {self.joint.shape}, but marginal is {self.marginal.shape}")
        self.names = tuple(f"theta[{i}]" for i in range(size)) if names is None else tuple(names)
        if len(self.names) != size:
            raise ValueError(f"names has {len(self.names)} entries for {size} parameters")

        frame, condition = whitener(self.joint, self.names)
        values, vectors = np.linalg.eigh(frame.T @ self.marginal @ frame)
        rounding = _ROUNDING * condition * size**0.5
        slack = max(1e-9, rounding, error)
        if values[0] < -slack:
            raise ValueError(
                f"marginal must be positive semidefinite, but a share is {values[0]:g}"
            )
        if values[-1] > self._ceiling + slack:
            raise ValueError(
                f"marginal exceeds joint, by a factor {values[-1]:.6g} in one direction, but x "
                "alone cannot tell more than (x, y); were the arguments swapped?"
            )
        values = np.where(abs(values - 1) < rounding, 1, np.minimum(values, self._ceiling))
        self.spectrum = np.where(values < rounding, 0, values)
        self.shortfall, self.error = 1 - self.spectrum, max(error, rounding)
        self._orient(frame @ vectors)

    def _orient(self, vectors: Array) -> None:
        size = len(vectors)
        self._leading = np.abs(vectors * np.sqrt(np.diag(self.joint))[:, None]).argmax(0)
        self.vectors = vectors * np.sign(vectors[self._leading, np.arange(size)]) + 0.0

    def restate(self, forth: Array, back: Array) -> None:
        """Change to the parameters from which `forth` is the Jacobian to the present ones."""
        joint, marginal = forth.T @ self.joint @ forth, forth.T @ self.marginal @ forth
        self.joint, self.marginal = (joint + joint.T) / 2, (marginal + marginal.T) / 2
        self._orient(back @ self.vectors)

    @property
    def directions(self) -> dict[str, Array]:
        return dict(zip(self.names, self.vectors, strict=True))

    def to_dict(self) -> dict[str, list[Any]]:
        leading = [self.names[i] for i in self._leading]
        return {"spectrum": self.spectrum.tolist(), "mostly along": leading}

    def _title(self) -> str:
        return "Share of a labeled example's information that an unlabeled one carries"

    def _notes(self) -> list[str]:
        blind = int((self.spectrum == 0).sum())
        notes = [f"Only labels teach {blind} of the directions, so K3 is infinite."] * (blind > 0)
        return [*notes, f"Numerical error: about {self.error:.0e}."]


def error_over(information: FisherInformation, rank: float) -> float:
    """The relative error of a sum over so many directions, in which random errors cancel."""
    error = information.error
    return float(min(error, max(error / np.sqrt(rank), information._shared_error)))


def _matrix(name: str, value: Any) -> Array:
    matrix = np.atleast_2d(numbers(name, value))
    if matrix.ndim != 2 or not len(matrix) == matrix.shape[1] > 0:
        raise ValueError(f"{name} must be a square matrix, not of shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-8 * np.outer(scale, scale)).any():
        raise ValueError(f"{name} must be symmetric, but it differs from its transpose")
    return np.asarray(matrix / 2 + matrix.T / 2)


def whitener(joint: Array, names: Sequence[str]) -> tuple[Array, float]:
    """Return W with Wᵀ I_XY W = 1, and the condition number of I_XY once units are removed."""
    scale = np.sqrt(np.diag(joint))
    involved = ~(scale > 0)
    if not involved.any():
        unit = joint / scale / scale[:, None]
        values = np.linalg.eigvalsh(unit)
        if values[0] > 1e-13 * values[-1]:
            frame = np.linalg.inv(np.linalg.cholesky(unit)).T / scale[:, None]
            return frame, float(values[-1] / values[0])
        weakest = np.abs(np.linalg.eigh(unit)[1][:, 0])
        involved = weakest > 0.1 * weakest.max()
    culprits = [names[i] for i in np.flatnonzero(involved).tolist()]
    raise InertParameterError(
        f"the joint information is not positive definite: some change of {culprits} has no "
        "effect on the law of (x, y) here; remove or fix a parameter"
    )


def information_of(truth: Truth, *, closed_form: bool = True) -> FisherInformation:
    """`fisher_information`, for a truth that has been examined."""
    model = truth.model
    if standard := model.standardize(truth.theta):
        result = information_of(Truth(model, standard[0]), closed_form=closed_form)
        result.restate(*standard[1:])
        return result
    if closed_form and (known := model.information(truth.theta)):
        result = FisherInformation(*known, names=model.space.names, error=1e-12)
        # A closed form rounds each λ, which loses 1 − λ where the classes are far apart.
        if (total := result.shortfall.sum()) > 1e-4 or (total > 1e-9 and not truth.discriminant):
            result.error = max(result.error, 1e-14 * model.space.size / total)
            return result
    return truth.shared(f"information {closed_form}", lambda: _integrated(truth, closed_form))


def _integrated(truth: Truth, closed_form: bool) -> FisherInformation:
    model, names = truth.model, truth.model.space.names
    known = model.joint_information(truth.thetas) if closed_form else None
    exact = None if known is None else known[0]
    odds = truth.discriminant if closed_form else None
    if odds and (exact is not None or truth.numerical_scores.affine.all()):
        joint = odds.joint_information() if exact is None else exact

        def subtract(level: int, seed: int = 0) -> tuple[Array, float]:
            missing, cost = odds.missing_information(level, seed)
            return np.array([joint - missing, missing]), cost

        summary = partial(_summary, names, 1e-300)
        if not odds.gridded:
            found = settle(None, subtract, summary, truth.patience)
        else:
            found = settle(lambda level: subtract(level + max(0, odds.level(4) - 1)), None, summary)
        if summary(found.value)[: len(names)].max() < 1 - 10 * found.error:  # else a share is lost
            return _assembled(truth, found)

    # Where every share is over a half, I_X is less noisy as a difference than as a sum.
    by_difference = exact is not None and not truth.grids() and not truth.grids(for_hessians=True)
    if by_difference:
        first = _parts(truth, truth.scattered(0, 0, for_hessians=True))[1]
        by_difference = eigvalsh(first, exact)[-1] < 0.5

    def on(rule: Rule) -> tuple[Array, float]:
        parts = _parts(truth, rule, exact if by_difference else None)
        if not model.trusted:  # a score that small is the rounding of a density that did not change
            inert = np.diag(parts.sum(0)) * truth.numerical_scores.steps**2 < 1e-24
            parts[:, inert, inert] = 0.0
        return parts, truth.cost(rule)

    found = integrate(truth, on, partial(_summary, names, noise(truth)), for_hessians=by_difference)
    if not found.error < 0.05 and model.n_features == 1 and truth.grids():
        raise ValueError(
            "the Fisher information is infinite here, or too nearly so to integrate: the squared "
            "scores grow in the tails as fast as the density falls"
        )
    return _assembled(truth, found, exact)


def integrate(
    truth: Truth,
    on: Callable[[Rule], tuple[Array, float]],
    summary: Callable[[Array], Array],
    *,
    for_hessians: bool = False,
) -> Settled:
    """`settle` a sum `on` the truth's rules. A line or a lattice needs no random nodes."""
    grids, model = truth.grids(for_hessians=for_hessians), truth.model
    whole = grids and (model.n_features == 1 or model.discrete.all())
    return settle(
        (lambda level: on(truth.rule(level, for_hessians=for_hessians))) if grids else None,
        None
        if whole
        else lambda level, seed: on(truth.scattered(level, seed, for_hessians=for_hessians)),
        summary,
        truth.patience,
    )


def noise(truth: Truth) -> float:
    """A size under which vᵀ H v is mere rounding in the scores, as when the loss is blind to θ."""
    if truth.model.classes is None:
        return 1e-12
    table = truth.model.log_table(truth.thetas, truth.pilot[0][:256])[:, 0]
    return float(1e-12 * np.exp(np.sort(table, 0)[0] - table.max(0)).mean() + 1e-300)


def log_risks(weights: Array, spectrum: Array, floor: float) -> Array:
    """The log of the first-order risk, up to a constant, for m / n from 0 to 1,000."""
    examples = 1 + np.array([[0], [3], [30], [1000]]) * np.maximum(spectrum, 0)
    return np.asarray(np.log((np.maximum(weights + floor, 1e-300) / examples).sum(1)))


def _summary(names: Sequence[str], floor: float, parts: Array) -> Array:
    """What the error must cover: 1 − λ, the risks that follow, and each entry of a small matrix."""
    frame, _ = whitener(joint := parts.sum(0), names)
    shortfall = np.linalg.eigvalsh(frame.T @ parts[1] @ frame)
    log_size = 2 * np.log(np.diag(frame)).mean(keepdims=True)  # of I_XY, on which any risk scales
    terms = [shortfall, log_risks(shortfall, 1 - shortfall, floor), log_size]
    if len(names) <= 30:
        scale = np.sqrt(np.diag(joint))
        terms += [2 * np.log(scale), (parts / np.outer(scale, scale)).ravel()]
    return np.concatenate(terms)


def _assembled(truth: Truth, found: Settled, exact: Array | None = None) -> FisherInformation:
    """The result from I_X and I_XY − I_X. Noise is taken out of the spectrum, and out of I_XY."""
    (marginal, missing), names = found.value, truth.model.space.names
    joint = marginal + missing
    if np.ndim(found.bias):
        frame, _ = whitener(joint, names)
        values, vectors = np.linalg.eigh(frame.T @ missing @ frame)
        values = np.clip(values - np.asarray(found.bias)[: len(names)], 0, 1) * (values > 0)
        if exact is not None:
            sizes, axes = np.linalg.eigh(frame.T @ exact @ frame)
            vectors = (axes * np.sqrt(sizes)) @ axes.T @ vectors
        rows = np.linalg.solve(frame.T, vectors).T
        joint, marginal, missing = (gram(rows, w) for w in (np.ones(len(rows)), 1 - values, values))
    error = max(found.error, 0.0 if truth.model.trusted else truth.score_error)
    result = FisherInformation(joint, marginal, names=names, error=error)
    if np.ndim(found.noise):  # of the risks and of I_XY's size, which follow the shares
        shared = np.abs(found.bias) + 4 * np.asarray(found.noise)
        result._shared_error = shared[len(names) : len(names) + 5].max()
    if not truth.model.trusted:  # the square of the noise in the scores is no share
        result.spectrum[
            result.spectrum < 10 * max(truth.numerical_scores.error, truth.label_error) ** 2
        ] = 0
    direct = ((missing @ result.vectors) * result.vectors).sum(0)
    if result.shortfall.sum() < 1e-4 and direct.sum() > noise(truth):
        result.shortfall = np.maximum(direct, 0.0)
    return result


def matrices(truth: Truth, rule: Rule) -> Array:
    """I_XY and I_X under `rule`, stacked."""
    marginal, missing = _parts(truth, rule)
    return np.array([marginal + missing, marginal])


def _parts(truth: Truth, rule: Rule, joint: Array | None = None) -> Array:
    """I_X and I_XY − I_X under `rule`. As sums of squares, they are semidefinite on any nodes."""
    total = np.zeros((2, truth.model.space.size, truth.model.space.size))
    for part, of_x, of_y in truth.score_blocks(rule):
        total[0] += gram(of_x, part.mass) if joint is None else 0.0
        total[1] += gram(of_y, part.mass * np.exp(part.log_p))
    return total if joint is None else np.array([joint - total[1], total[1]])


def gram(vectors: Array, weight: Array) -> Array:
    """Σ weight · v vᵀ over all leading axes."""
    rows = (vectors * np.sqrt(weight)[..., None]).reshape(-1, vectors.shape[-1])
    return np.asarray(rows.T @ rows)
