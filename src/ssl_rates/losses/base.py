"""`Loss`: what the rest of the package needs to know of a loss."""

import numpy as np

from ..models.family import Family
from ..numerics.arrays import Array


class Loss:
    """A loss ℓ(w, y), seen through laws of y on a few labels.

    Such a law is a pair of arrays with the labels on the first axis: `y`, which holds class
    indices or real values, and their log probabilities. Other axes broadcast. A decision keeps
    that first axis, of length 1 if it is a single number.
    """

    name: str
    beta: float | None = None
    """The β of the paper's Definition 1, or None if the loss is not exp-concave."""
    smooth = True
    """False for the 0-1 loss, whose risk comes from the decision boundary alone."""

    def for_model(self, model: Family) -> Loss:
        """This loss, made ready for the labels of `model`."""
        return self

    def decide(self, log_q: Array, y: Array) -> Array:
        """The decision with the least expected loss under q: Eq. (4)."""
        raise NotImplementedError

    def regret(self, log_p: Array, decision: Array, y: Array) -> Array:
        """The expected loss of `decision` under p, less the least that is possible."""
        raise NotImplementedError

    def curvature(self, log_p: Array, y: Array, scores: Array) -> Array:
        """Vectors f, as (count, nodes, parameters), with Σ f fᵀ the Hessian of the regret at x.

        `scores` holds ∇ log p(y | x), as (labels, nodes, parameters).
        """
        raise NotImplementedError

    def prediction(self, log_q: Array, y: Array, classes: Array | None) -> Array:
        """What ``predict`` returns: the likeliest class, or the mean of a real label."""
        return np.asarray(
            (np.exp(log_q) * y).sum(0) if classes is None else classes[log_q.argmax(0)]
        )

    def __repr__(self) -> str:
        return repr(self.name)
