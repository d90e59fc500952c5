"""Class-agnostic proposals from an OWL detector that is asked for a general vocabulary."""

from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...prompts import plain_name
from ...storage import TensorCache, digest
from ..owl.detector import OwlDetector
from ..owl.image_network import TokenFeatures

SENTENCES_PER_BATCH = 128


@torch.no_grad()
def embed_vocabulary(detector: OwlDetector, names: Sequence[str]) -> Tensor:
    """Return the unit queries of a long list of names, (C, D), through the disk cache.

    Unlike ``detector.embed_names``, this encodes in batches, so the last bits differ.
    """
    network = detector.network
    clip = getattr(network, network.config.model_type)
    sentences = [detector.template.replace('{}', plain_name(name)) for name in names]
    limit = network.config.text_config.max_position_embeddings
    ids = detector.processor.tokenizer(sentences, truncation=True, max_length=limit)['input_ids']

    cache, tower = TensorCache('text', max_gb=1), clip.text_model
    key = digest([repr(ids), repr(tower), *tower.parameters(), clip.text_projection.weight])
    if entry := cache.get(key):
        return entry['embeddings'].to(network.device)

    by_length = defaultdict(list)  # sentences of one length need no padding
    for row, tokens in enumerate(ids):
        by_length[len(tokens)].append(row)
    queries = clip.text_projection.weight.new_empty(len(ids), clip.text_projection.out_features)
    for rows in by_length.values():
        for start in range(0, len(rows), SENTENCES_PER_BATCH):
            batch = rows[start : start + SENTENCES_PER_BATCH]
            pooled = tower(torch.tensor([ids[row] for row in batch], device=network.device))[1]
            queries[batch] = F.normalize(clip.text_projection(pooled), dim=1)
    cache.put({key: dict(embeddings=queries.cpu())})
    return queries


def propose_objects(features: TokenFeatures, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Score each token's box by its best name among ``queries``, (C, D).

    Returns:
        xyxy fractions of the image, (Q, 4), and scores, (Q,).
    """
    # A token's scale is positive, so its best cosine gives its best logit.
    cosines = (features.embeddings @ queries.T).amax(dim=1)
    return features.boxes, ((cosines + features.shifts) * features.scales).sigmoid()
