"""Seeded, interruptible loops over independent tasks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

Seed: TypeAlias = int | np.random.Generator | None
MAX_REPLICATES = 1_000_000

_Result = TypeVar("_Result")
_BATCHES = 64


def _run_batch(task: Callable[[Any], _Result], items: Sequence[Any]) -> list[_Result]:
    return [task(item) for item in items]


def progress(label: str, total: int) -> tqdm:
    """A bar that appears after two seconds, and only on a terminal or in a notebook."""
    return tqdm(total=total, desc=label, delay=2, disable=None, leave=False)


def run_each(
    task: Callable[[Any], _Result], items: Sequence[Any], n_jobs: int | None, label: str
) -> list[_Result]:
    """Apply `task` to each item, in order, on joblib's active backend."""
    size = max(1, -(-len(items) // _BATCHES))
    batches = (items[start : start + size] for start in range(0, len(items), size))
    pool = Parallel(n_jobs=n_jobs, return_as="generator")
    results: list[_Result] = []
    with progress(label, len(items)) as bar:
        for batch in pool(delayed(_run_batch)(task, batch) for batch in batches):
            results += batch
            bar.update(len(batch))
    return results


def replicate(
    task: Callable[[np.random.Generator], _Result],
    reps: int,
    rng: Seed,
    n_jobs: int | None,
    label: str = "bootstrap",
) -> list[_Result]:
    """Run `task` `reps` times, each on its own stream, so the worker count changes nothing."""
    entropy = np.random.default_rng(rng).integers(2**63)
    return run_each(lambda i: task(np.random.default_rng([entropy, i])), range(reps), n_jobs, label)
