# The models that `ovext` and OVInferencer know by name, in OpenMMLab's model-index format.
# Config and Weights are relative to this file, unless Weights is a URL.
# docs/ov-dquo.md has the recipe and the measured scores of ov-dquo-mini.
# Score Threshold is the default for --score-thr: boxes must score above it.
Models:
  - Name: ov-dquo-mini
    Config: configs/ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py
    Weights: weights/ov-dquo-mini.safetensors
    Metadata:
      Score Threshold: 0.3
      Training Data: PASCAL VOC 2007 train, 15 base classes and model-labelled unknown boxes

  - Name: mm-gdino-t
    Config: configs/sinks/mm-gdino-t_sinks_bgfp-coco.py
    Weights: https://download.openmmlab.com/mmdetection/v3.0/mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365_goldg_grit9m_v3det/grounding_dino_swin-t_pretrain_obj365_goldg_grit9m_v3det_20231204_095047-b448804b.pth
    Metadata:
      Score Threshold: 0.3
      Training Data: Objects365 v1, GoldG, GRIT, V3Det
