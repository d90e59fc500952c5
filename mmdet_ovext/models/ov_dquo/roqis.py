"""Region of query interests (RoQIs) selection."""

from mmdet.registry import MODELS
from torch import Tensor


def roqis_criterion(cosines: Tensor, objectness: Tensor, alpha: float) -> Tensor:
    """Equation 15: the weighted geometric mean of the best cosine and the objectness.

    Args:
        cosines: Of each region with each class name, (..., R, C). A negative one counts as 0.
        objectness: Probabilities, (..., R).
        alpha: The weight of the cosine.
    """
    return cosines.amax(dim=-1).clamp(min=0) ** alpha * objectness ** (1 - alpha)


@MODELS.register_module()
class RoQIsSelector:
    """Ranks proposals by text similarity and objectness together, in training and in testing.

    Objectness alone favours the base classes on which it was learned. The authors did not release
    this part, so it follows the paper, on raw cosines.

    Args:
        num_candidates: How many proposals, the best by objectness, get a region embedding.
        alpha: The weight of the similarity, from 0 (objectness alone) to 1.
    """

    def __init__(self, *, num_candidates: int = 3000, alpha: float = 0.45) -> None:
        if not 0 <= alpha <= 1:
            raise ValueError(f'roqis.alpha must be between 0 and 1, not {alpha}')
        self.num_candidates = num_candidates
        self.alpha = alpha

    def __call__(self, cosines: Tensor, objectness: Tensor, count: int) -> Tensor:
        """Equation 16: the indices of the ``count`` best regions, best first, (..., count)."""
        criterion = roqis_criterion(cosines, objectness, self.alpha)
        return criterion.argsort(dim=-1, descending=True, stable=True)[..., :count]
