"""Running a model on images: the inferencer, the request that it answers, and the loop."""
