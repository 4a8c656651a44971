"""Small linear-algebra routines whose answers do not depend on the units of a column."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, lapack

from semimodels.arrays import Array, Matrix, chunks, dense, or_ones, scale_rows, take, times

_PIVOT = 1e-12
_FEW = 50  # entries of a product, up to which separate dot products beat a matrix product


def solve_many(matrix: Array, rhs: Array) -> Array:
    """Solve many nearly positive definite systems, stacked along the last axis.

    `matrix` is (m, m, N) and `rhs` is (m, k, N); both are overwritten. An unknown that depends
    on the earlier ones gets the value 0, which lowers the degree of a local polynomial that
    its window cannot support. LAPACK takes one call per system, which is many times slower.
    """
    size = len(matrix)
    floor = _PIVOT * np.abs(np.einsum("jji->ji", matrix)) + 1e-300
    inverse = []
    for j in range(size):
        pivot = matrix[j, j]
        sound = pivot > floor[j]
        inverse.append(1 / (pivot if sound.all() else np.where(sound, pivot, np.inf)))
        if j + 1 < size:
            factor = (matrix[j + 1 :, j] * inverse[j])[:, None]
            matrix[j + 1 :, j + 1 :] -= factor * matrix[j, j + 1 :]
            rhs[j + 1 :] -= factor * rhs[j]
    for j in reversed(range(size)):
        rhs[j] *= inverse[j]
        if j:
            rhs[:j] -= matrix[:j, j, None] * rhs[j]
    return rhs


def spectrum(gram: Array, tolerance: float = 1e-12) -> tuple[Array, Array, Array]:
    """Column scales, and the eigenpairs of the scaled matrix that are clearly positive."""
    scale = np.sqrt(np.maximum(gram.diagonal(), 0))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(gram / scale / scale[:, None])
    keep = values > tolerance * values.max(initial=0)
    return scale, values[keep], vectors[:, keep]


def sound_whitener(gram: Array) -> Array | None:
    """W with W' gram W = I, quickly; or None unless the scaled eigenvalues exceed 1e-6."""
    factor, failed = lapack.dpotrf(gram)
    if failed or not len(gram):
        return None
    white = lapack.dtrtri(factor)[0]
    return white if np.vecdot(white, white) @ gram.diagonal() < 1e6 else None


def whitener(gram: Array, tolerance: float = 1e-12) -> Array:
    """W with W' gram W = I, with one column for each independent direction."""
    if (white := sound_whitener(gram)) is not None:
        return white
    scale, values, vectors = spectrum(gram, tolerance)
    return vectors / np.sqrt(values) / scale[:, None]


def root(gram: Array) -> Array:
    """R with R R' = gram, leaving out directions of zero or negative variance."""
    scale, values, vectors = spectrum(gram)
    return vectors * np.sqrt(values) * scale[:, None]


def quadratic_form(vector: Array, covariance: Array) -> float:
    """vector' covariance^-1 vector."""
    if len(vector) == 1:
        return float(vector[0] ** 2 / covariance[0, 0]) if covariance[0, 0] > 0 else np.nan
    return float(np.sum((vector @ whitener(covariance)) ** 2))


def indicator(codes: Array, levels: int | None = None, weights: Array | None = None) -> Matrix:
    """The sparse (rows, levels) matrix that has each row's weight in its level's column."""
    rows = len(codes)
    data = or_ones(weights, rows)
    shape = (rows, int(codes.max()) + 1 if levels is None else levels)
    return sparse.csr_array((data, codes, np.arange(rows + 1)), shape=shape)


def group_sums(values: Matrix, codes: Array, weights: Array | None = None) -> Matrix:
    """Sum the weighted rows of a dense or sparse matrix within groups coded 0, 1, ..."""
    summing = indicator(codes, None, weights).T
    if not isinstance(values, np.ndarray):
        return summing.tocsr() @ values
    out = np.empty((values.shape[1], summing.shape[0]))
    for column, target in zip(values.T, out):
        target[:] = summing @ column
    return out.T


def cross(left: Matrix, right: Matrix) -> Array:
    """`left.T @ right` as an array, for any mix of dense and sparse."""
    return dense(left.T @ right)


def weighted_grams(left: Array, right: Array, weights: Array) -> Array:
    """left diag(w) right' for each row w of `weights`: (a, n), (b, n), (k, n) to (k, a, b)."""
    shape, rows = (len(weights), len(left), len(right)), left.shape[1]
    if len(weights) <= len(right):
        return row_products((weights[:, None] * left).reshape(-1, rows), right).reshape(shape)
    return (weights @ (left[:, None] * right).reshape(-1, rows).T).reshape(shape)


def row_products(left: Array, right: Array) -> Array:
    """left right', for (a, n) and (b, n) with contiguous rows."""
    if len(left) * len(right) <= _FEW and left.shape[1] > 500:
        return np.vecdot(left[:, None], right)  # a matrix product would mostly be packing
    return left @ right.T


def gram(columns: Array, weights: Array | None = None) -> Array:
    """columns' diag(weights) columns, for a tall matrix."""
    rows, width = columns.shape
    if weights is None and (width**2 > _FEW or not columns.flags.f_contiguous):
        return columns.T @ columns
    out = np.zeros((width, width))
    for part in chunks(rows, max(width, 8)):
        block = columns[part].T
        if weights is not None and width > 20 and weights[part].min() >= 0:
            block = block * np.sqrt(weights[part])  # so that BLAS computes only one triangle
            out += block @ block.T
        else:
            out += row_products(block if weights is None else block * weights[part], block)
    return out


def project_out(columns: Array, onto: Array, along: Array, weights: Array | None) -> Array:
    """Take onto along' W columns from `columns`, in place. One that all but vanishes becomes 0."""
    parts, before = list(chunks(*columns.shape)), np.einsum("ij,ij->j", columns, columns)
    loads = np.zeros((along.shape[1], columns.shape[1]))
    for part in parts:
        loads += scale_rows(along[part], take(weights, part)).T @ columns[part]
    for part in parts:
        columns[part] -= times(onto[part], loads)
    columns[:, np.einsum("ij,ij->j", columns, columns) < 1e-12 * before] = 0
    return columns


def row_forms(left: Matrix, matrix: Array, right: Matrix) -> Array:
    """The diagonal of left matrix right', for CSR factors with rows of equal length."""
    rows, flat = left.shape[0], np.ascontiguousarray(matrix).ravel()
    (a, i), (b, j) = (
        (side.data.reshape(rows, -1), side.indices.reshape(rows, -1)) for side in (left, right)
    )
    out = np.zeros(rows)
    for part in chunks(rows, 8):
        for values, columns in zip(a[part].T, i[part].T):
            picked = flat.take(j[part].T + columns.astype(np.intp) * matrix.shape[1])
            out[part] += values * np.einsum("ji,ij->i", picked, b[part])
    return out


def triangle(columns: Array, weights: Array | None = None) -> Array:
    """Upper triangular R with R'R = columns' W columns.

    The Cholesky factor is many times quicker than QR, and is used when it loses few digits.
    """
    product = gram(columns, weights)
    scale = np.sqrt(product.diagonal())
    if scale.all():
        factor, failed = lapack.dpotrf(product / scale / scale[:, None])
        if not failed and factor.diagonal().min(initial=1) > 1e-2:
            return factor * scale
    width = columns.shape[1]
    out = np.zeros((width, width))
    for part in chunks(len(columns), width // max(width // 32, 1)):
        block = columns[part] if weights is None else columns[part] * np.sqrt(weights[part, None])
        out[:] = np.linalg.qr(np.vstack([out, block]), mode="r")
    return out


def first_dependent(factor: Array, floors: Array | None = None) -> tuple[int, Array] | None:
    """The first column of a `triangle` that earlier ones explain, and which of them do."""
    own = np.sqrt(np.square(factor).sum(axis=0))
    lost = np.abs(factor.diagonal()) <= 1e-7 * own + (0 if floors is None else floors)
    if not lost.any():
        return None
    j = int(lost.argmax())
    parts = np.abs(np.linalg.solve(factor[:j, :j], factor[:j, j])) * own[:j]
    return j, np.flatnonzero(parts > 1e-6 * own[j] + (0 if floors is None else floors[j]))


def block_diagonal(blocks: Sequence[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else block_diag(*blocks)
