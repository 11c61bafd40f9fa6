"""The `workers=` and `progress=` options of every long computation."""

import operator
import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager
from copy import copy
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from uuid import uuid4

from .extras import require

type Map = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
type Workers = int | Map

_MAP_LIKE = "a map-like callable such as client.map or pool.map"
_RETRIES = 3  # deaths in a row with no result between them, as many as Dask allows a task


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
    return partial(_spread, partial(_locally, joblib, count))


def _locally(joblib: Any, count: int, job: _Job, tasks: list[_Parcel]) -> Iterator[Any]:
    """Run `tasks` on local processes. If one dies, start new ones for the tasks that are left."""
    left, deaths = dict(enumerate(tasks)), 0
    while left:
        # Nothing is left to the caller's `parallel_config`: no other backend notices a death.
        pool = joblib.Parallel(
            count,
            backend="loky",
            require=None,
            return_as="generator_unordered",
            max_nbytes=None,
        )
        try:
            with closing(pool([joblib.delayed(job)(task) for task in left.values()])) as outcomes:
                for index, result in outcomes:
                    del left[index]
                    deaths = 0
                    yield index, result
        except BrokenExecutor:
            if (deaths := deaths + 1) > _RETRIES:
                raise


class _Parcel:
    """A value that any pool can send, even if it holds a lambda, and that Dask leaves unread."""

    refusal: TypeError | None = None

    def __init__(self, value: Any, packed: bytes = b"") -> None:
        self.value, self.packed = value, packed

    def open(self) -> Any:
        """The value. It is unpickled here, where a failure is an error and not a pool's end."""
        return pickle.loads(self.packed) if self.packed else self.value

    def __dask_tokenize__(self) -> str:
        return uuid4().hex  # or Dask would take a rerun for the tasks that it has just cancelled

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.packed:  # once, however many tasks there are
            packer = import_module("cloudpickle") if find_spec("cloudpickle") else pickle
            try:
                self.packed = packer.dumps(self.value)
            except Exception as error:  # each object refuses with an error of its choice
                way = "install the 'parallel' extra" if packer is pickle else "use workers=1"
                self.refusal = TypeError(
                    "workers= sends the model, loss and learner to other processes, but one of "
                    f"them cannot be pickled ({error}); {way}"
                )
                raise
        return type(self), (None, self.packed)


class _Job(_Parcel):
    """A function, which takes numbered items and gives numbered results."""

    __name__ = "ssl_rates"  # as Dask shows it

    def __call__(self, task: _Parcel) -> tuple[int, _Parcel]:
        index, item = task.open()
        try:
            return index, _Parcel(self.open()(item))
        except Exception as error:
            try:
                copy(error)  # as a pool will rebuild it; one that cannot is lost, or hangs
            except TypeError:
                raise RuntimeError(f"{type(error).__name__}: {error}") from error
            raise


def _spread(engine: Map, function: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
    """Yield results in order, from an `engine` that gives results or futures in any order."""
    job, tasks, early, done = _Job(function), list(map(_Parcel, enumerate(items))), {}, 0
    outcomes: Any = ()
    try:
        # Threads that record warnings at the same time would leave them switched off for good.
        with warnings.catch_warnings():
            outcomes = engine(job, tasks)
            for outcome in outcomes if isinstance(outcomes, Iterable) else ():
                index, result = outcome.result() if hasattr(outcome, "result") else outcome
                early[index] = result.open()
                while done in early:
                    yield early.pop(done)
                    done += 1
    except BaseException:  # an interrupt too, or a caller that has enough
        _cancel(outcomes)
        for parcel in (job, *tasks):
            if parcel.refusal:  # each engine buries the cause under an error of its own
                raise parcel.refusal from None
        raise
    if done != len(tasks):
        raise ValueError(f"workers gave {done} results for {len(tasks)} tasks; pass {_MAP_LIKE}")


def _cancel(outcomes: Any) -> None:
    """Leave no work running, whether an engine gave a generator or futures."""
    if isinstance(outcomes, Generator):
        with warnings.catch_warnings(action="ignore"):  # joblib warns of the tasks that it drops
            outcomes.close()
    for outcome in outcomes if isinstance(outcomes, list) else ():
        if hasattr(outcome, "cancel"):
            outcome.cancel()


def tracked(
    spread: Map, advance: Callable[..., Any], step: float, function: Callable[..., Any], items: Any
) -> list[Any]:
    """`spread` a function over `items`, and advance a bar by one `step` for each."""
    results = []
    for result in spread(function, items):
        results.append(result)
        advance(step)
    return results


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
