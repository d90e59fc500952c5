"""OWL-ViT's token features of photos, computed once and kept in the cache folder."""

import argparse

import numpy as np
import torch

from mmdet_ovext import OVInferencer
from mmdet_ovext.models.owl import TokenFeatures
from mmdet_ovext.storage import digest, hash_json
from mmdet_ovext.storage.cache import TensorCache


class Encoder:
    """The model on the CPU, and a call from BGR pixels to their token features."""

    def __init__(self, precision: str) -> None:
        self.inferencer = OVInferencer('owlvit-b32', device='cpu', precision=precision)
        self.model = self.inferencer.model
        self.cache = TensorCache('owl-tokens', max_gb=3)

    def key(self, image: np.ndarray) -> str:
        return digest([hash_json(self.inferencer.fingerprint), torch.from_numpy(image.copy())])

    def __call__(self, image: np.ndarray) -> TokenFeatures:
        key = self.key(image)
        if (stored := self.cache.get(key)) is None:
            with self.inferencer.running():
                features = self.model.token_features(*self.inferencer.prepare(image, ('object',)))
            stored = features._asdict()
            self.cache.put({key: stored})
        return TokenFeatures(**stored)


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('--precision', choices=('fp32', 'bf16'), default='fp32')
    return parser
