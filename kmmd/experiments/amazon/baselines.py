"""The rows of Table 3 that are not networks."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse import linalg
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from kmmd.experiments.amazon.recipes import Config

Matrix: TypeAlias = sparse.csr_matrix
Predictor = Callable[[Matrix], np.ndarray]


def fit(method: str, c: Config, source: Matrix, labels: np.ndarray, target: Matrix) -> Predictor:
    """A predictor of sparse TF-IDF rows."""
    if method == "linear_svm":
        return LinearSVC(C=c.linear_c, random_state=0).fit(source, labels).predict
    if method == "rbf_svm":
        # One matrix product gives the kernel several times faster than libsvm does on sparse rows.
        svm = SVC(C=c.rbf_c, kernel="precomputed")
        svm.fit(rbf_kernel(source, gamma=c.rbf_gamma), labels)
        return lambda x: svm.predict(rbf_kernel(x, source, gamma=c.rbf_gamma))
    projection = transfer_components(source, target, c.tca_mu, 64)
    svm = make_pipeline(StandardScaler(), SVC(C=c.tca_c)).fit(source @ projection, labels)
    return lambda x: svm.predict(x @ projection)


def transfer_components(source: Matrix, target: Matrix, mu: float, count: int) -> np.ndarray:
    """The projection of linear TCA (Pan and others, 2011), as a matrix on the input features.

    The components are the leading eigenvectors of `(K L K + μ I)⁻¹ K H K`. As `L = e eᵀ` has rank
    one, the inverse root `R` of the first factor has a closed form, and `R K H K R` is symmetric.
    """
    x = sparse.vstack([source, target]).tocsr().astype("float64")
    sizes = source.shape[0], target.shape[0]
    a = x @ (x.T @ np.repeat([1 / sizes[0], -1 / sizes[1]], sizes))
    length = a @ a + 1e-300
    shrink = (1 - np.sqrt(mu / (mu + length))) / length

    def root(v: np.ndarray) -> np.ndarray:
        return v - shrink * np.multiply.outer(a, a @ v)

    def apply(v: np.ndarray) -> np.ndarray:
        kv = x @ (x.T @ root(v))
        return root(x @ (x.T @ (kv - kv.mean())))

    operator = linalg.LinearOperator((len(a), len(a)), apply, dtype="float64")
    start = np.random.default_rng(0).normal(size=len(a))
    vectors = linalg.eigsh(operator, min(count, min(x.shape) - 1), v0=start, tol=1e-4)[1]
    return x.T @ root(vectors)
