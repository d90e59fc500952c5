"""Map 16-bit, 32-bit, signed and floating-point pixels to the 8 bits that a viewer shows."""

from contextvars import ContextVar

import cv2
import numpy as np

TAIL_PERCENT = 0.1  # of the pixels at each end, which a stretch saturates
MAX_NOISE = 6  # grey levels: the standard deviation to which a stretch may raise the noise
NO_DATA = 1e30  # rasters mark missing pixels with the largest float
_SAMPLE_SIDE = 512

#: How many pictures this thread has stretched, by which a reader learns it of the last one.
STRETCHES = ContextVar('stretches', default=0)


def to_eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Return (H, W) or (H, W, 3) pixels as uint8.

    An ordinary photo is scaled from its type's range: 0 to 65,535, or 0 to 1 for floats. Sensor
    data fills little of that range or lies outside it, and gets a linear stretch, like a thermal
    viewer's automatic gain. Pixels that are not finite turn black.
    """
    whole = pixels.dtype.kind != 'f'
    white = 65535 if whole else 1
    valid = np.ones(pixels.shape, bool) if whole else np.abs(pixels) < NO_DATA
    step = -(-max(pixels.shape[:2]) // _SAMPLE_SIDE)
    sample = pixels[::step, ::step][valid[::step, ::step]].astype(np.float64)
    if not sample.size:
        return np.zeros(pixels.shape, np.uint8)
    low, high = np.percentile(sample, (TAIL_PERCENT, 100 - TAIL_PERCENT))
    values = np.where(valid, pixels, low).astype(np.float32)
    fits = -0.05 * white <= low and high <= 1.05 * white  # resampling overshoots a little
    widened = whole and not (sample % 257).any()  # from 8 bits
    if fits and (widened or _is_photo(values, low, high, white)):
        if whole:
            return (np.clip(values, 0, white) / 256).astype(np.uint8)
        low, high = 0, 1
    else:
        STRETCHES.set(STRETCHES.get() + 1)
        low, high = _widen(low, high, 255 * max(_noise(values) / MAX_NOISE, whole), white)
    shown = np.clip((values - np.float32(low)) / np.float32(high - low), 0, 1) * valid
    return np.rint(255 * shown).astype(np.uint8)


def _is_photo(values: np.ndarray, low: float, high: float, white: int) -> bool:
    """Tell whether the pixels use their type's range, as a night scene with a few lights does."""
    if cv2.medianBlur(values, 3).max() < white / 4:  # 14 bits or fewer, stuck pixels aside
        return False
    return low < white / 16 or high - low > white / 8  # else a narrow band on a pedestal


def _noise(values: np.ndarray) -> float:
    """Estimate the noise's standard deviation: the median of the finest diagonal Haar band."""
    band = np.diff(np.diff(values, axis=0)[::2], axis=1)[:, ::2] / 2
    return float(np.median(np.abs(band))) / 0.6745 if band.size else 0


def _widen(low: float, high: float, least: float, white: int) -> tuple[float, float]:
    """Widen a window to ``least`` about its middle, but not beyond black or white."""
    width = max(high - low, least) or 1
    start = (low + high - width) / 2
    if high <= white:
        start = min(start, white - width)
    if low >= 0:
        start = max(start, 0)
    return start, start + width
