"""The `workers=` and `progress=` options of every long computation."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, TypeAlias

from .extras import require

Map: TypeAlias = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
Workers: TypeAlias = int | Map


def mapper(workers: Workers) -> Map:
    """Return an ordered ``map(function, items)`` that runs on `workers`."""
    if callable(workers):
        return workers
    if not hasattr(workers, "__index__") or (operator.index(workers) < 1 and workers != -1):
        raise ValueError(
            "workers must be a positive count, -1 for every core, or a map-like callable "
            f"such as client.get_executor().map, not {workers!r}"
        )
    if workers == 1:
        return map
    # Unlike the standard pools, joblib can send functions that were defined in a notebook.
    joblib = require("joblib", "parallel")

    def run(function: Callable[[Any], Any], items: list[Any]) -> Any:
        pool = joblib.Parallel(int(workers), return_as="generator", max_nbytes=None)
        return pool(joblib.delayed(function)(item) for item in items)

    return run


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
