# The models that `ovext` and OVInferencer know by name, in OpenMMLab's model-index format.
# Config and Weights are relative to this file, unless Weights is a URL or on the hub.
# docs/models.md says where each one's weights come from, and which have run on them.
# Score Threshold is the default for --score-thr: boxes must score above it.
Models:
  - Name: owlvit-b32
    Config: configs/sinks/owlvit-b32_bgfp.py
    Weights: hf-hub:google/owlvit-base-patch32
    Metadata:
      Score Threshold: 0.2

  - Name: ov-dquo-mini
    Config: configs/ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py
    Weights: weights/ov-dquo-mini.safetensors
    Metadata:
      Score Threshold: 0.3
      Training Data: PASCAL VOC 2007 train, 15 base classes and model-labelled unknown boxes

  - Name: gdino-mini
    Config: configs/sinks/gdino-mini_sinks_bgfp-voc.py
    Weights: weights/gdino-mini.safetensors
    Metadata:
      Score Threshold: 0.2
      Training Data: PASCAL VOC 2007 train, 15 base classes

  - Name: glip-t
    Config: configs/sinks/glip-t_sinks_bgfp.py
    Weights: https://download.openmmlab.com/mmdetection/v3.0/glip/glip_tiny_mmdet-c24ce662.pth
    Metadata:
      Score Threshold: 0.5
      Training Data: Objects365 v1, GoldG, CC3M, SBU

  - Name: gdino-t
    Config: configs/sinks/gdino-t_sinks_bgfp.py
    Weights: https://download.openmmlab.com/mmdetection/v3.0/grounding_dino/groundingdino_swint_ogc_mmdet-822d7e9d.pth
    Metadata:
      Score Threshold: 0.3
      Training Data: Objects365 v1, GoldG, Cap4M

  - Name: mm-gdino-t
    Config: configs/sinks/mm-gdino-t_sinks_bgfp.py
    Weights: https://download.openmmlab.com/mmdetection/v3.0/mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365_goldg_grit9m_v3det/grounding_dino_swin-t_pretrain_obj365_goldg_grit9m_v3det_20231204_095047-b448804b.pth
    Metadata:
      Score Threshold: 0.3
      Training Data: Objects365 v1, GoldG, GRIT, V3Det

  - Name: llmdet-t
    Config: configs/sinks/llmdet-t_sinks_bgfp.py
    Weights: hf-hub:iSEE-Laboratory/llmdet_tiny
    Metadata:
      Score Threshold: 0.3
      Training Data: GroundingCap-1M, starting from MM-Grounding-DINO

  - Name: llmdet-b
    Config: configs/sinks/llmdet-b_sinks_bgfp.py
    Weights: hf-hub:iSEE-Laboratory/llmdet_base
    Metadata:
      Score Threshold: 0.3
      Training Data: GroundingCap-1M, starting from MM-Grounding-DINO

  - Name: llmdet-l
    Config: configs/sinks/llmdet-l_sinks_bgfp.py
    Weights: hf-hub:iSEE-Laboratory/llmdet_large
    Metadata:
      Score Threshold: 0.3
      Training Data: GroundingCap-1M, starting from MM-Grounding-DINO

  - Name: owlv2
    Config: configs/sinks/owlv2_bgfp.py
    Weights: hf-hub:google/owlv2-base-patch16-ensemble
    Metadata:
      Score Threshold: 0.1

  - Name: omdet-turbo
    Config: configs/sinks/omdet-turbo_bgfp.py
    Weights: hf-hub:omlab/omdet-turbo-swin-tiny-hf
    Metadata:
      Score Threshold: 0.3
