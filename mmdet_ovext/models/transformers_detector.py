"""A detector of transformers behind the interface of ours."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

import transformers
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from ..checkpoints.loading import StrictLoading, describe_keys
from ..checkpoints.repository import HUB_PREFIX
from ..ops import use_fast_layers
from ..prompts import plain_name
from .hub import downloaded_folder
from .language import require_english
from .samples import prompted_names, store_answers

REPOSITORY_FILES = (
    'config.json',
    'preprocessor_config.json',
    'tokenizer_config.json',
    'vocab.json',
    'merges.txt',
)
NETWORK_PREFIX = 'network.'


class TransformersDetector(StrictLoading, BaseDetector):
    """Builds a network and its processor from a repository, and answers one image at a time.

    Args:
        repository: A folder or ``hf-hub:OWNER/NAME`` with the config and the processor. The weights
            come from the checkpoint, as for any detector.
        max_per_img: The most boxes for one prompt.
        data_preprocessor: By default it only converts to RGB, as :meth:`_process` expects.
    """

    #: How the names of its classes start in transformers, which imports them only when asked.
    family: str

    def __init__(
        self, repository: str, *, max_per_img: int = 300, data_preprocessor: dict | None = None
    ) -> None:
        super().__init__(data_preprocessor or dict(type='DetDataPreprocessor', bgr_to_rgb=True))
        self.max_per_img = max_per_img
        name = repository.removeprefix(HUB_PREFIX)
        source = (name != repository and downloaded_folder(name, *REPOSITORY_FILES)) or name
        network = getattr(transformers, f'{self.family}ForObjectDetection')
        try:
            settings, _ = network.config_class.get_config_dict(source)
            if (kind := settings.get('model_type')) != network.config_class.model_type:
                raise ValueError(f'its config.json gives the model type {kind!r}')
            # OmDet-Turbo derives these again. Given them, transformers 5 always asks the hub.
            settings.pop('backbone_kwargs', None)
            config = network.config_class.from_dict(settings)
            options = dict(config=config, trust_remote_code=False)
            self.processor = getattr(transformers, f'{self.family}Processor')(
                transformers.AutoImageProcessor.from_pretrained(source, **options),
                transformers.AutoTokenizer.from_pretrained(source, **options),
            )
        except (OSError, ValueError) as error:
            raise ValueError(
                f'{repository} (model.repository) has no config and processor of '
                f'{type(self).__name__}: {error}'
            ) from error
        self.network = network(config)
        use_fast_layers(self.network)

    def rename_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Have transformers read the weights of a repository: its versions name them differently.

        Raises:
            ValueError: If a weight has the wrong shape.
        """
        if any(key.startswith(NETWORK_PREFIX) for key in state):
            return state
        network, report = type(self.network).from_pretrained(
            None,
            config=self.network.config,
            state_dict=dict(state),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        if misfits := sorted(map(str, report['mismatched_keys'])):
            raise ValueError(describe_keys('of the wrong shape', misfits))
        if extra := sorted(report['unexpected_keys']):
            raise ValueError(describe_keys('unexpected', extra))
        loaded = network.state_dict()
        missing = report['missing_keys']
        return {NETWORK_PREFIX + key: loaded[key] for key in loaded if key not in missing}

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Add ``pred_instances``: bboxes, scores, labels and label_names, by falling score."""
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            names = prompted_names(sample)
            answers = self._answer(image, sample, [plain_name(name) for name in names])
            store_answers(sample, answers, names, rescale=rescale and 'scale_factor' in sample)
        return batch_data_samples

    @abstractmethod
    def _answer(
        self, image: Tensor, sample: DetDataSample, names: Sequence[str]
    ) -> list[InstanceData]:
        """Return scores, labels, and bboxes as xyxy fractions of the image without its padding."""

    def _process(self, image: Tensor, sample: DetDataSample) -> Tensor:
        """Resize and normalise a (3, H, W) RGB image with the repository's own processor."""
        height, width = sample.img_shape[:2]
        photo = to_pil_image(image[:, :height, :width].byte())
        pixels = self.processor.image_processor(photo, return_tensors='pt')['pixel_values']
        return pixels.to(image.device)  # (1, 3, H', W')

    def _tokenize(self, texts: Sequence[str], max_tokens: int) -> Any:
        """Return ``input_ids`` and ``attention_mask``, and refuse what would have to be cut."""
        require_english(texts)
        tokens = self.processor.tokenizer(
            list(texts), padding=True, return_tensors='pt', verbose=False
        )
        for text, length in zip(texts, tokens['attention_mask'].sum(1).tolist(), strict=True):
            if length > max_tokens:
                raise ValueError(
                    f'{text!r} takes {length} tokens, and {type(self).__name__} reads '
                    f'{max_tokens}: shorten the class name'
                )
        return tokens.to(self.network.device)

    def loss(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(f'{type(self).__name__} only predicts: it cannot be trained here')

    _forward = extract_feat = loss
