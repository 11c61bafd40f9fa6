"""Results that are kept from one call to the next, under a digest of what the model does.

A model's identity would go stale when the user changes it, and would keep it alive. So the key is
its behavior, and the values are pickles, which hold no model and which no caller can alter.
"""

import hashlib
import pickle
from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np

from ..models.family import Family
from ..models.space import Theta, Thetas

_MAX_BYTES, _MAX_ENTRIES = 2**26, 256
_KEPT: dict[Any, bytes] = {}
_LOCK = Lock()


def digest(model: Family, theta: Theta) -> bytes:
    """A hash of the model's draws, and of its density near θ: at them, between them and far out."""
    rng, space = np.random.default_rng(0), model.space
    x, y = model.generate(theta, 256, rng)
    reach = np.sinh(rng.normal(size=(128, 1)) * np.linspace(0, 5, 128)[:, None])
    far = x[:128] + reach * (x[128:] - x[:128])
    # A discrete feature may index a table, so it takes only values that were drawn.
    x, y = np.vstack([x, np.where(model.discrete, x[128:], far)]), np.r_[y, y[:128]]
    near = space.constrain(space.unconstrain(theta) + 0.01 * rng.normal(size=(2, space.size)))
    thetas = Thetas.of(theta, near.one(0), near.one(1))
    values = [model.log_table(thetas, x) if model.classes else model.log_joint(thetas, x, y)]
    if model.classes is None or not model.trusted:
        values += [model.log_marginal(thetas, x[:64])] if model.has_marginal else []
    declared = type(model), model.trusted, repr((model.classes, model.support, model.label_support))
    arrays = (np.asarray(a).tobytes() for a in (*thetas.values(), x, y, *values))
    return hashlib.sha256(b"".join([repr((declared, list(theta))).encode(), *arrays])).digest()


def recall[T](key: Any, compute: Callable[[], T], still_valid: Callable[[], bool]) -> T:
    """The value kept under `key`, or else a new one. Those that were used least lately give way."""
    with _LOCK:
        kept = _KEPT.pop(key, b"")
    if (found := kept or pickle.dumps(compute())) is kept or still_valid():
        with _LOCK:
            _KEPT[key] = found
            while len(_KEPT) > _MAX_ENTRIES or sum(map(len, _KEPT.values())) > _MAX_BYTES:
                del _KEPT[next(iter(_KEPT))]
    # The first call gets a copy too: an array's order in memory can move the last bit of a product.
    value: T = pickle.loads(found)
    return value
