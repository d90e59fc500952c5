"""Class names to CLIP text embeddings."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .cache import TensorCache, digest
from .frozen import Frozen

TOKENS_PER_BATCH = 2048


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
            self._names.update(
                zip(new, self._embed(self._tokenize(new, self.templates)), strict=True)
            )
        return torch.stack([self._names[name] for name in names])

    def vocabulary(self, names: tuple[str, ...], templates: str) -> Tensor:
        """Embed a long, fixed list of names with its own templates, and keep the result on disk."""
        if (names, templates) not in self._vocabularies:
            tokens = self._tokenize(names, prompt_templates(templates))
            cache = TensorCache('text', max_gb=1)
            layers = repr(self.net.transformer)  # the weights do not show the kind of GELU
            key = digest([tokens, layers, *self.net.parameters()])
            if (entry := cache.get(key)) is None:
                entry = {'embeddings': self._embed(tokens).cpu()}
                cache.put({key: entry})
            self._vocabularies[names, templates] = entry['embeddings'].to(self._device)
        return self._vocabularies[names, templates]

    @property
    def _device(self) -> torch.device:
        return self.net.positional_embedding.device

    def _apply(self, fn: Callable, recurse: bool = True) -> Frozen:
        self._names.clear()
        self._vocabularies.clear()
        return super()._apply(fn, recurse)

    def _tokenize(self, names: Sequence[str], templates: Sequence[str]) -> Tensor:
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
    def _embed(self, tokens: Tensor) -> Tensor:
        sentences = tokens.flatten(0, 1).to(self._device)
        # The end token has the highest id. Attention is causal, so nothing after it matters,
        # and sentences of one length run together without padding.
        lengths = sentences.argmax(dim=1) + 1
        embeddings = self.net.text_projection.new_empty(
            len(sentences), self.net.text_projection.size(1)
        )
        for length in lengths.unique().tolist():
            for rows in torch.where(lengths == length)[0].split(TOKENS_PER_BATCH // length):
                embeddings[rows] = self._encode(sentences[rows, :length])
        embeddings = F.normalize(embeddings, dim=-1).unflatten(0, tokens.shape[:2])
        return F.normalize(embeddings.mean(dim=1), dim=-1)

    def _encode(self, tokens: Tensor) -> Tensor:
        clip, length = self.net, tokens.size(1)
        with torch.autocast(tokens.device.type, enabled=False):  # the result is kept
            x = clip.token_embedding(tokens) + clip.positional_embedding[:length]
            x = clip.transformer(x, attn_mask=clip.attn_mask[:length, :length])
            return clip.ln_final(x[:, -1]) @ clip.text_projection
