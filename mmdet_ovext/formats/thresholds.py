"""Score thresholds that are short, and still keep the same boxes when a user copies them.

A fitted threshold is the score of the best box that it drops. Rounded down, or on a machine where
that box scores higher in its last digit, it lets the box in. So it is moved into the gap above.
"""

import math

MARGIN = 1e-4  # relative; fp32 scores vary by a tenth of this across machines and releases


def shortest_between(low: float, high: float) -> float:
    """Return the number with the fewest decimals in the middle half of a range, or else ``low``."""
    middle, reach = (low + high) / 2, (high - low) / 4
    for decimals in range(40):
        if abs((value := round(middle, decimals)) - middle) <= reach and low <= value < high:
            return value
    return low


def copyable_threshold(threshold: float, lowest_kept: float = math.inf) -> float:
    """Return a short threshold up to 1% higher that stays under the lowest score kept."""
    return shortest_between(threshold, min(lowest_kept, threshold + abs(threshold) / 100))


def with_margin(score: float) -> float:
    """Return a short threshold 0.01% to 0.03% above a score, and at most 1."""
    return min(1.0, shortest_between(score, score * (1 + 4 * MARGIN)))


def format_threshold(threshold: float) -> str:
    """Write every digit that a threshold has, and no more."""
    return repr(float(threshold)).removesuffix('.0')
