"""Array type aliases, and the row chunks that keep work in cache."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # dense or scipy.sparse

_CHUNK_ELEMENTS = 1 << 16

# glibc hands freed memory back to the system, to be faulted in again page by page, until the
# process has freed one large block. That slows mid-sized fits, so free one now.
np.empty(30_000_000, dtype=np.uint8)


def chunks(rows: int, width: int = 1) -> Iterator[slice]:
    """Slices of `rows` rows, each of which fits in cache at `width` numbers a row."""
    step = max(_CHUNK_ELEMENTS // max(width, 1), 256)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def side_by_side(blocks: Sequence[Array]) -> Array:
    """Join vectors and matrices as columns, each column contiguous in memory."""
    parts = [np.atleast_2d(block.T) for block in blocks]
    out = np.empty((sum(map(len, parts)), parts[0].shape[1]))
    return np.concatenate(parts, out=out).T


def times(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`, with each column of the product contiguous in memory."""
    return (matrix.T @ rows.T).T


def transform(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix` for a square matrix, in place."""
    for part in chunks(*rows.shape):
        rows[part] = times(rows[part], matrix)
    return rows


def scale_rows(matrix: Matrix, factor: Array | None) -> Matrix:
    """Multiply each row of a vector, or of a dense or CSR matrix, by its factor."""
    if factor is None:
        return matrix
    if isinstance(matrix, np.ndarray):
        return (matrix.T * factor).T
    data = matrix.data * np.repeat(factor, np.diff(matrix.indptr))
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def dense(matrix: Matrix) -> Array:
    """A dense or sparse matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def take(values: Array | None, rows: Array | slice) -> Array | None:
    """Select rows of an optional array."""
    return None if values is None else values[rows]


def or_ones(weights: Array | None, rows: int) -> Array:
    """Optional weights as an array."""
    return np.ones(rows) if weights is None else weights


def sort_with_order(values: Array) -> tuple[Array, Array]:
    """Finite values in order, and the position that each came from.

    Each position rides in the low bits of its rounded value, since NumPy sorts integers several
    times faster than it finds an order.
    """
    bits, low = len(values).bit_length(), values.min()
    keys = values - low
    keys /= keys.max() or 1
    keys = np.multiply(keys, 2.0 ** (62 - bits), out=keys).astype(np.int64)
    keys <<= bits
    keys |= np.arange(len(values))
    keys.sort()
    keys &= (1 << bits) - 1
    ordered = values.take(keys)
    if (ordered[1:] < ordered[:-1]).any():  # rounding made some neighbours equal
        mend = np.argsort(ordered, kind="stable")
        return ordered.take(mend), keys.take(mend)
    return ordered, keys


def distinct(ordered: Array) -> Array:
    """The distinct values of a sorted array."""
    new = ordered[1:] != ordered[:-1]
    return ordered if new.all() else ordered[np.concatenate([[True], new])]


def distinct_codes(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each value's place among them."""
    ordered, order = sort_with_order(values)
    new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    codes = np.empty_like(order)
    codes[order] = np.arange(len(order)) if new.all() else new.cumsum() - 1
    return ordered[new], codes


def inverse_order(order: Array) -> Array:
    """Where each position stands in a permutation."""
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    return place


def product(first: Array | None, second: Array | None) -> Array | None:
    """Multiply two optional weight vectors; None stands for ones."""
    if first is None or second is None:
        return second if first is None else first
    return first * second
