"""Settings of a transformers repository that leave no trace in Grounding DINO's weights."""

from typing import Any


def check_repository_settings(model: Any, settings: dict) -> None:
    """Refuse a ``config.json`` under which the same weights compute something else in ``model``."""
    encoder, decoder = model.encoder, model.decoder.layers[0]
    bert = model.language_model.bert.config
    activation = type(decoder.ffn.layers[0][1]).__name__.lower()
    heads = dict(  # transformers gives the text and fusion layers half of the encoder's heads
        layer_cfg=encoder.layers[0].self_attn.num_heads,
        text_layer_cfg=2 * encoder.text_layers[0].self_attn.attn.num_heads,
        fusion_layer_cfg=2 * encoder.fusion_layers[0].attn.num_heads,
    )
    own = [  # their key, our key, and the value that ours amounts to
        *(('encoder_attention_heads', f'encoder.{key}', count) for key, count in heads.items()),
        ('encoder_n_points', 'encoder.layer_cfg', encoder.layers[0].self_attn.num_points),
        ('decoder_attention_heads', 'decoder.layer_cfg', decoder.self_attn.attn.num_heads),
        ('decoder_attention_heads', 'decoder.layer_cfg', decoder.cross_attn_text.attn.num_heads),
        ('decoder_attention_heads', 'decoder.layer_cfg', decoder.cross_attn.num_heads),
        ('decoder_n_points', 'decoder.layer_cfg', decoder.cross_attn.num_points),
        ('activation_function', 'decoder.layer_cfg', activation),
        (
            'positional_embedding_temperature',
            'positional_encoding',
            model.positional_encoding.temperature,
        ),
        ('text_config.num_attention_heads', 'language_model', bert.num_attention_heads),
        ('text_config.hidden_act', 'language_model', bert.hidden_act),
    ]
    text = settings.get('text_config') or {}
    stated = settings | {f'text_config.{key}': value for key, value in text.items()}
    faults = [
        f'{theirs}={stated[theirs]!r}, where model.{ours} amounts to {value!r}'
        for theirs, ours, value in own
        if stated.get(theirs, value) != value
    ]
    if faults:
        raise ValueError(f'its config.json has {"; ".join(dict.fromkeys(faults))}')
