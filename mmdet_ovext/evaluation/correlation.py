"""Linear correlation, for the sinks paper's Figure 8 and appendix A.3."""

import numpy as np
from numpy.typing import ArrayLike


def pearson_r(x: ArrayLike, y: ArrayLike) -> float | None:
    """Return Pearson's r, or None if either side is constant, apart from rounding."""
    table = np.array([x, y], dtype=np.float64)
    return np.asarray(np.corrcoef(table)).item(1) if (np.ptp(table, axis=1) > 1e-9).all() else None
