import pytest
import torch

from mmdet_ovext.models.ov_dquo.targets import Targets


@pytest.fixture
def make_targets():
    """Build targets from one list per image of (cxcywh box, label, weight); label 2 is unknown."""

    def make(*images):
        most = max(1, *map(len, images))
        rows = [[*image, *[([0] * 4, -1, 0)] * (most - len(image))] for image in images]
        boxes, labels, weights = (
            torch.tensor([[slot[i] for slot in row] for row in rows]) for i in range(3)
        )
        fields = boxes.float(), labels.clamp(min=0), weights.float(), labels >= 0, labels == 2
        return Targets(*fields, image_sizes=((100, 300), (200, 150))[: len(images)])

    return make
