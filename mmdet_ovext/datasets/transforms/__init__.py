from . import image_size, sink_prompt, unknown_boxes
