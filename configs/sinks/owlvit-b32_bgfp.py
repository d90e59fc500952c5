# OWL-ViT B/32. It has no sinks: image and text meet only in a dot product.
_base_ = ['../_base_/datasets/bgfp.py', '../_base_/default_runtime.py']

smallest_object = 0.25  # six of the 24 tokens across; at three, a third fewer are found

model = dict(
    type='OWLViT',
    repository='hf-hub:google/owlvit-base-patch32',
    template='a photo of a {}',
    groups=dict(  # COCO's supercategories
        animal=[
            'bird',
            'cat',
            'dog',
            'horse',
            'sheep',
            'cow',
            'elephant',
            'bear',
            'zebra',
            'giraffe',
        ],
        vehicle=['bicycle', 'car', 'motorcycle', 'airplane', 'bus', 'train', 'truck', 'boat'],
    ),
    nms_iou=0.65,
    vote_iou=0.65,
    flip=False,  # True also runs the mirror image: about 1 AP more, at twice the cost
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[255 * x for x in (0.48145466, 0.4578275, 0.40821073)],  # CLIP's
        std=[255 * x for x in (0.26862954, 0.26130258, 0.27577711)],
        bgr_to_rgb=True,
    ),
)

resize = dict(type='Resize', scale=(768, 768), backend='pillow', interpolation='bicubic')
val_dataloader = test_dataloader = dict(
    dataset=dict(pipeline=[_base_.load_image, resize, _base_.pack])
)
