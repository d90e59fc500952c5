# Unknown boxes, matched to the wildcard text.
_base_ = 'f-vlm-mini_clip-r50_ov-voc.py'

model = dict(wildcard='object')
train_dataloader = dict(dataset=dict(pseudo_file='pseudo.json'))
