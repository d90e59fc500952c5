"""Class names to CLIP text embeddings."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from ...ops.linear import FastLinearCalls
from ...storage import digest
from ...storage.cache import TensorCache
from ..language import require_english
from .frozen import Frozen

SENTENCES_PER_BATCH = 96  # attention among their tokens grows with the square of this
STORED_FROM = 256  # sentences; fewer are computed faster than the weights are hashed


def prompt_templates(templates: str | Sequence[str]) -> list[str]:
    """Resolve ``'imagenet'`` (CLIP's 80), ``'simple'`` (its best 7) or sentences with a ``{}``."""
    import open_clip

    named = {
        'imagenet': open_clip.OPENAI_IMAGENET_TEMPLATES,
        'simple': open_clip.SIMPLE_IMAGENET_TEMPLATES,
    }
    if isinstance(templates, str) and templates in named:
        return [template('{}') for template in named[templates]]
    sentences = [templates] if isinstance(templates, str) else list(templates)
    if not sentences or not all('{}' in sentence for sentence in sentences):
        raise ValueError(
            f"templates must be 'imagenet', 'simple' or sentences with a {{}}, not {templates!r}"
        )
    return sentences


class TextEncoder(Frozen):
    """Embeds a name as the normalised mean over prompt templates, each name once.

    The embeddings of a long list of names are also kept on disk.

    Args:
        clip: An open_clip ``CLIP``, whose image tower is not used, or a ``TextTransformer``.
        tokenizer: Its tokenizer.
        templates: See :func:`prompt_templates`.
        max_tokens: Cut each sentence to this many tokens, the end token among them. OV-DQUO's
            release cuts at 15, which can drop the end of a name.
    """

    def __init__(
        self,
        clip: nn.Module,
        tokenizer: Callable,
        templates: str | Sequence[str],
        max_tokens: int | None = None,
    ) -> None:
        if max_tokens is not None and max_tokens < 3:
            raise ValueError(f'max_tokens must be at least 3 to leave a word, not {max_tokens}')
        super().__init__(clip)
        self.max_tokens = max_tokens
        self.tokenizer = tokenizer
        self.templates = prompt_templates(templates)
        self._names: dict[str, Tensor] = {}
        self._vocabularies: dict[tuple, Tensor] = {}

    def forward(self, names: Sequence[str]) -> Tensor:
        """Return unit vectors, (C, D)."""
        if new := [name for name in dict.fromkeys(names) if name not in self._names]:
            stored = len(new) * len(self.templates) >= STORED_FROM
            embed = self._embed_through_cache if stored else self._embed
            self._names.update(zip(new, embed(new, self.templates), strict=True))
        return torch.stack([self._names[name] for name in names])

    def vocabulary(self, names: tuple[str, ...], templates: str) -> Tensor:
        """Embed a long, fixed list of names with its own templates."""
        if (names, templates) not in self._vocabularies:
            embeddings = self._embed_through_cache(names, prompt_templates(templates))
            self._vocabularies[names, templates] = embeddings
        return self._vocabularies[names, templates]

    def _embed_through_cache(self, names: Sequence[str], templates: Sequence[str]) -> Tensor:
        cache = TensorCache('text', max_gb=1)
        weights = self.net.text_projection
        key = digest([self._identity, repr((*names, templates, self.max_tokens, weights.dtype))])
        if (entry := cache.get(key)) is None:
            entry = {'embeddings': self._embed(names, templates).cpu()}
            cache.put({key: entry})
        return entry['embeddings'].to(self._device)

    @cached_property
    def _identity(self) -> str:
        layers = repr(self.net.transformer)  # the weights do not show the kind of GELU
        return digest([layers, *self.net.parameters()])

    @property
    def _device(self) -> torch.device:
        return self.net.positional_embedding.device

    def _apply(self, fn: Callable, recurse: bool = True) -> Frozen:
        self._names.clear()
        self._vocabularies.clear()
        return super()._apply(fn, recurse)

    def _tokenize(self, names: Sequence[str], templates: Sequence[str]) -> Tensor:
        require_english(names)
        rows = []
        for name in names:
            if not (words := name.replace('_', ' ').strip()):
                raise ValueError(f'the class name {name!r} holds no word')
            tokens = self.tokenizer([template.replace('{}', words) for template in templates])
            if tokens[:, -1].any():  # the tokenizer cuts silently
                raise ValueError(
                    f'the class name {name!r} is too long: CLIP reads {tokens.size(1)} tokens'
                )
            rows.append(tokens)
        tokens = torch.stack(rows)  # (C, templates, T)
        if self.max_tokens:
            end = tokens.max()
            tokens = tokens[..., : self.max_tokens].contiguous()
            tokens[..., -1].masked_fill_((tokens != end).all(dim=-1), end)
        return tokens

    @torch.no_grad()
    def _embed(self, names: Sequence[str], templates: Sequence[str]) -> Tensor:
        tokens = self._tokenize(names, templates).transpose(0, 1).flatten(0, 1)  # by template
        batches = tokens.to(self._device).split(SENTENCES_PER_BATCH)
        progress = tqdm(batches, 'embedding names', leave=False, disable=None, delay=2)
        embeddings = F.normalize(torch.cat([self._encode(batch) for batch in progress]), dim=-1)
        return F.normalize(embeddings.view(len(templates), len(names), -1).mean(dim=0), dim=-1)

    def _encode(self, sentences: Tensor) -> Tensor:
        clip = self.net
        tokens, positions, sees, ends = share_prefixes(sentences)
        with torch.autocast(tokens.device.type, enabled=False), FastLinearCalls():  # kept, so fp32
            x = clip.token_embedding(tokens) + clip.positional_embedding[positions]
            mask = x.new_zeros(sees.shape).masked_fill_(~sees, -torch.inf)
            x = clip.transformer(x[None], attn_mask=mask)[0]
            return clip.ln_final(x[ends]) @ clip.text_projection


def share_prefixes(sentences: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Pack padded sentences, (S, T), into one sequence of N tokens for a causal transformer.

    A token's features depend only on those before it. So nothing after the end token is needed,
    and a sentence shares the tokens that it starts with, such as "a photo of a", with the last.

    Returns:
        The tokens and their positions, (N,), which tokens each attends to, (N, N), and the index
        of each sentence's end, (S,).
    """
    last = sentences.argmax(dim=1, keepdim=True)  # the end token has the highest id
    new = (sentences != sentences.roll(1, dims=0)).cumsum(dim=1) > 0
    new[0] = True
    new &= torch.arange(new.size(1), device=new.device) <= last
    rows, positions = torch.where(new)
    own = torch.arange(len(rows), device=new.device)
    index = torch.zeros_like(sentences).masked_scatter_(new, own).cummax(dim=0).values  # (S, T)
    sees = (index[rows][:, positions] == own) & (positions <= positions[:, None])
    return sentences[new], positions, sees, index.gather(1, last)[:, 0]
