"""Run an exported file on photos, with only ONNX Runtime, NumPy and Pillow.

``python run_onnx.py FILE.onnx THREADS PHOTO...`` prints a line of JSON for each photo.
"""

import json
import sys
import time

import numpy as np
import onnxruntime
from PIL import Image


def main() -> None:
    file, threads, *photos = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(file, options)
    for photo in photos:
        start = time.perf_counter()
        outputs = session.run(None, {'image': np.asarray(Image.open(photo).convert('RGB'))})
        print(json.dumps([*(x.tolist() for x in outputs), time.perf_counter() - start]))


if __name__ == '__main__':
    main()
