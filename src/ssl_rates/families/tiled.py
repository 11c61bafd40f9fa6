"""`Tiled`: the densities of a family of classes, from one function that fills a small table."""

from collections.abc import Callable, Iterator

import numpy as np

from ..models.family import Family, runs, weighted_sum
from ..models.rows import Fits, Rows
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, blocks, log_sum_exp, quiet
from .em import CACHED, sum_of_logs

_CACHE = 2**16  # numbers


class Tiled(Family):
    """A subclass gives `fill`, `labeled_sum` and `fit`. Temporaries stay in cache at any size."""

    anonymous = True

    width: int
    """About how many numbers `fit` holds for each row of each set."""

    def fill(self, thetas: Thetas, own: slice, x: Array, out: Array) -> None:
        """Write log p(x, k), never NaN, for the θ in `own` and x of (sets, rows, features).

        `out` is (classes, sets, θ in each set, rows).
        """
        raise NotImplementedError

    def labeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        """`log_sum` of labeled rows, by their sufficient statistics."""
        raise NotImplementedError

    def fit(self, labeled: Rows, unlabeled: Rows, start: Thetas | None) -> Fits:
        """`maximize` for a few sets. A set that has a fault may get any numbers for its θ."""
        raise NotImplementedError

    @quiet
    def maximize(self, labeled: Rows, unlabeled: Rows, start: Thetas | None = None) -> Fits:
        # Beside its rows, a set holds a pool of seeds and the quasi-Newton method's memory.
        rows = labeled.counts.shape[1] + unlabeled.counts.shape[1] + 256
        size, parts = rows * (self.width + len(self.labels)) + 100 * self.space.size, []
        faults: dict[int, str] = {}
        for group in blocks(len(labeled.counts), size, size=CACHED):
            kinds = labeled.take(group).occupied(), unlabeled.take(group).occupied()
            parts.append(self.fit(*kinds, start and start.take(group)))
            faults |= {group.start + s: fault for s, fault in sorted(parts[-1].faults.items())}
        thetas = Thetas({k: np.concatenate([fit.thetas[k] for fit in parts]) for k in self.bounds})
        converged = np.concatenate([fit.converged for fit in parts])
        for name in thetas if faults else ():
            thetas[name][list(faults)], converged[list(faults)] = self.probes()[name][0], False
        return Fits(thetas, converged, faults)

    def score_gap(self, theta: Theta, x: Array) -> Array:
        """The scores of rows x in class 0, less those in class 1."""
        first, second = (np.asarray(self.scores(theta, x, np.full(len(x), k))) for k in (0, 1))
        return np.asarray(first - second)

    def _tiles(
        self, thetas: Thetas, x: Array, sets: int = 1, whole: Array | None = None
    ) -> Iterator[tuple[slice, slice, slice, Array]]:
        """Parts of the table, as `fill` leaves them, after their sets, their θ and their rows."""
        shared, (rows, features) = x.ndim == 2, x.shape[-2:]
        classes = len(self.labels)
        sets = sets if shared else len(x)
        width = classes * (1 + features * sets // thetas.count)
        for group, own in runs(sets, thetas.count, width * min(rows, 2048)):
            count = own.stop - own.start
            for part in blocks(rows, width * count, size=2**18):
                here = x[None, part] if shared else x[group, part]
                shape = classes, len(here), count // len(here), here.shape[1]
                out = np.empty(shape) if whole is None else whole[:, own, part].reshape(shape)
                self.fill(thetas, own, here, out)
                yield group, own, part, out

    @quiet
    def log_table(self, thetas: Thetas, x: Array) -> Array:
        out = np.empty((len(self.labels), thetas.count, x.shape[-2]))
        for _ in self._tiles(thetas, x, whole=out):
            pass
        return out

    @quiet
    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        out, y = np.empty((thetas.count, x.shape[-2])), np.atleast_2d(y)
        for group, own, part, table in self._tiles(thetas, x, len(y)):
            labels = y[group if len(y) > 1 else slice(None), part]
            sets, rows = np.ogrid[: table.shape[1], : table.shape[3]]
            if len(labels) > len(sets):
                sets = np.arange(len(labels))[:, None]
                table = table.reshape(len(table), len(sets), -1, rows.size)
            out[own, part] = np.concatenate(table[labels, sets, :, rows].mT)
        return out

    @quiet
    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        out = np.empty((thetas.count, x.shape[-2]))
        for _, own, part, table in self._tiles(thetas, x):
            out[own, part] = log_sum_exp(table).reshape(-1, table.shape[3])
        return out

    @quiet
    def log_sum(self, thetas: Thetas, rows: Rows, *, labeled: bool) -> Array:
        if not rows.counts.size:
            return np.zeros(thetas.count)
        total = (self.labeled_sum if labeled else self.unlabeled_sum)(thetas, rows)
        return np.asarray(np.fmax(total, -np.inf))

    def unlabeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        """`log_sum` of unlabeled rows."""
        total = np.zeros(thetas.count)
        for group, own, part, table in self._tiles(thetas, rows.x, len(rows.counts)):
            total[own] += weighted_sum(log_sum_exp(table), rows.counts[group, part])
        return total


def softplus_sum(natural: Array, rows: Rows, terms: Callable[[slice, Rows], Array]) -> Array:
    """Σ counts × log(1 + exp(natural · terms)) for each row of `natural`, on its own set.

    `terms` takes some sets and some of their rows, and returns (sets, terms, rows).
    """
    (sets, length), width = rows.counts.shape, natural.shape[1]
    natural = np.ascontiguousarray(natural).reshape(sets, -1, width)
    total, each = np.zeros(natural.shape[:2]), natural.shape[1]
    for group in blocks(sets, (each + width) * length, size=_CACHE):
        for part in blocks(length, max(width, min(each, 32)), size=_CACHE):
            here = rows.take(group).part(part)
            columns, counts = terms(group, here), here.counts[:, None].astype(float)
            for run in blocks(each, counts.size, size=_CACHE):
                table = natural[group, run] @ columns
                sums = sum_of_logs(np.add(np.exp(table, out=table), 1, out=table), counts)
                if not np.isfinite(sums).all():  # the odds overflow, or an empty row is far out
                    table = np.logaddexp(0, natural[group, run] @ columns)
                    sums = weighted_sum(table, here.counts).reshape(sums.shape)
                total[group, run] += sums
    return total.ravel()
