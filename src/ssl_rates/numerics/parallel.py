"""The `workers=` and `progress=` options of every long computation."""

import operator
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias
from uuid import uuid4

from .extras import require

Map: TypeAlias = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
Workers: TypeAlias = int | Map

_MAP_LIKE = "a map-like callable such as client.map or pool.map"


def mapper(workers: Workers) -> Map:
    """Return an ordered ``map(function, items)`` that runs on `workers`; `map` itself for one."""
    if callable(workers):
        return map if workers is map else partial(_spread, workers)
    if not hasattr(workers, "__index__") or (operator.index(workers) < 1 and workers != -1):
        raise ValueError(
            f"workers must be a positive count, -1 for every core, or {_MAP_LIKE}, "
            f"not {workers!r:.80}"
        )
    if workers == 1:
        return map
    joblib = require("joblib", "parallel")
    count = min(int(workers), 2 * joblib.cpu_count())  # more would only use up memory

    def run(function: Callable[[Any], Any], items: list[Any]) -> Any:
        pool = joblib.Parallel(count, return_as="generator", max_nbytes=None)
        return pool(joblib.delayed(function)(item) for item in items)

    return partial(_spread, run)


class _Job:
    """A function of numbered items that any pool can send, even if it holds a lambda."""

    __name__ = "ssl_rates"  # as Dask shows it
    refusal: TypeError | None = None

    def __init__(self, function: Callable[[Any], Any] | None, packed: bytes = b"") -> None:
        self.function, self.packed = function, packed

    def __call__(self, task: tuple[int, Any]) -> tuple[int, Any]:
        return task[0], (self.function or pickle.loads(self.packed))(task[1])

    def __dask_tokenize__(self) -> str:
        return uuid4().hex  # or Dask would take a rerun for the tasks that it has just cancelled

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.packed:  # once, however many tasks there are
            packer = import_module("cloudpickle") if find_spec("cloudpickle") else pickle
            try:
                self.packed = packer.dumps(self.function)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                way = "install the 'parallel' extra" if packer is pickle else "use workers=1"
                self.refusal = TypeError(
                    "workers= sends the model, loss and learner to other processes, but one of "
                    f"them cannot be pickled ({error}); {way}"
                )
                raise
        return _Job, (None, self.packed)


def _spread(engine: Map, function: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
    """Yield results in order, from an `engine` that gives results or futures in any order."""
    job, early, done = _Job(function), {}, 0
    outcomes: Iterable[Any] = ()
    try:
        # Threads that record warnings at the same time would leave them switched off for good.
        with warnings.catch_warnings():
            outcomes = engine(job, list(enumerate(items)))
            for outcome in outcomes if isinstance(outcomes, Iterable) else ():
                index, result = outcome.result() if hasattr(outcome, "result") else outcome
                early[index] = result
                while done in early:
                    yield early.pop(done)
                    done += 1
    except BaseException:  # an interrupt too: leave no work running on a cluster
        for outcome in outcomes if isinstance(outcomes, list) else ():
            if hasattr(outcome, "cancel"):
                outcome.cancel()
        if job.refusal:  # each engine buries the cause under an error of its own
            raise job.refusal from None
        raise
    if done != len(items):
        raise ValueError(f"workers gave {done} results for {len(items)} tasks; pass {_MAP_LIKE}")


@contextmanager
def progress_bar(progress: bool | None, total: float, label: str) -> Iterator[Callable[..., Any]]:
    """Yield a function that advances a bar by a given amount.

    With ``progress=None`` the bar appears after two seconds, provided that tqdm is installed.
    """
    if not (find_spec("tqdm") if progress is None else progress):
        yield lambda amount: None
        return
    with require("tqdm", "progress").tqdm(
        total=total,
        desc=label,
        delay=0 if progress else 2,
        leave=False,
        bar_format="{l_bar}{bar}| {elapsed}",
    ) as bar:
        yield lambda amount: bar.update(min(amount, total - bar.n))
