"""BERT without the download of weights that a detector's checkpoint replaces."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from mmdet.models.language_models.bert import BertEncoder, BertModel
from mmengine.model import BaseModel
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..hub import downloaded_folder
from .sinks import Sinks

BERT_FILES = ('config.json', 'tokenizer_config.json', 'vocab.txt')


class _UnloadedEncoder(BertEncoder):
    def __init__(self, config: transformers.BertConfig, add_pooling_layer: bool) -> None:
        nn.Module.__init__(self)  # the parent's constructor would download the weights
        self.model = transformers.BertModel(config, add_pooling_layer=add_pooling_layer)
        self.language_dim = config.hidden_size


class UnloadedBert(BertModel):
    """mmdet's ``BertModel``, built from BERT's vocabulary and config alone.

    Arguments, state-dict keys and ``forward`` are the parent's. A detector's checkpoint holds all
    of BERT, so the pretrained weights are fetched only by ``init_weights``, which training calls.
    """

    def __init__(
        self,
        name: str = 'bert-base-uncased',
        special_tokens_list: Sequence[str] = (),
        max_tokens: int = 256,
        pad_to_max: bool = True,
        use_sub_sentence_represent: bool = False,
        add_pooling_layer: bool = False,
        num_layers_of_embedded: int = 1,
        use_checkpoint: bool = False,
    ) -> None:
        BaseModel.__init__(self)  # the parent's constructor would download the weights
        self.name = name
        self.max_tokens = max_tokens
        self.pad_to_max = pad_to_max
        self.use_sub_sentence_represent = use_sub_sentence_represent
        source = downloaded_folder(name, *BERT_FILES) or name
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self.special_tokens = self.tokenizer.convert_tokens_to_ids(list(special_tokens_list))
        config = transformers.BertConfig.from_pretrained(source)
        config.gradient_checkpointing = use_checkpoint
        body = self._build_encoder(config, add_pooling_layer)
        body.num_layers_of_embedded = num_layers_of_embedded
        self.language_backbone: Any = nn.Sequential(OrderedDict(body=body))

    def _build_encoder(self, config: transformers.BertConfig, add_pooling_layer: bool) -> Any:
        return _UnloadedEncoder(config, add_pooling_layer)

    @property
    def bert(self) -> transformers.BertModel:
        return self.language_backbone.body.model

    @property
    def table(self) -> Tensor:
        """The (V, E) word embeddings."""
        return self.bert.get_input_embeddings().weight

    def init_weights(self) -> None:
        """Load pretrained BERT."""
        pretrained = transformers.BertModel.from_pretrained(
            self.name, add_pooling_layer=self.bert.pooler is not None
        )
        self.bert.load_state_dict(pretrained.state_dict())

    def sink_vectors(self, sinks: Sinks) -> Tensor:
        return sinks.vectors(self.table, self.tokenizer)


class BlockBert(UnloadedBert):
    """BERT for Grounding DINO's prompts, in which each name is a block that sees only itself."""

    def __init__(self, name: str, special_tokens_list: list[str], **kwargs: Any) -> None:
        super().__init__(name, special_tokens_list, **kwargs)
        layers = self.language_backbone.body.num_layers_of_embedded
        if self.pad_to_max or not self.use_sub_sentence_represent or layers != 1:
            raise ValueError(
                'model.language_model must have pad_to_max=False, use_sub_sentence_represent=True '
                "and num_layers_of_embedded=1, as in mmdet's Grounding DINO configs"
            )

    def encode_blocks(self, blocks: Sequence[Tensor]) -> list[Tensor]:
        """Encode (L, E) runs of word vectors, each on its own and from position 0.

        This equals one pass over their concatenation under Grounding DINO's block mask.
        """
        if not blocks:
            return []
        mask = pad_sequence([torch.ones_like(block[:, 0]) for block in blocks], batch_first=True)
        words = pad_sequence(list(blocks), batch_first=True)
        states = self.bert(inputs_embeds=words, attention_mask=mask.long()).last_hidden_state
        return [state[: len(block)] for state, block in zip(states, blocks, strict=True)]
