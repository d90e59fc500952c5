"""On Apple silicon mmengine picks ``mps``, whose tensors its own ``InstanceData`` refuses."""

import mmengine.device.utils


def repair() -> bool:
    """Make the CPU the default device of the runner, the inferencers and autocast."""
    if mmengine.device.get_device() != 'mps':
        return False
    mmengine.device.utils.DEVICE = 'cpu'
    return True
