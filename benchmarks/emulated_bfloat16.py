"""`benchmarks.learning` for a processor without bfloat16, on which torch's own emulation is thirty times as slow.

A dense layer rounds its operands and its result, and sums in float32, as the hardware does. So do its gradients.
"""

import torch

from benchmarks import learning
from unity_gym_ppo.training import precision

_exact_linear = torch.nn.functional.linear


def linear(*operands):
    if not torch.is_autocast_enabled("cpu"):
        return _exact_linear(*operands)
    with torch.autocast("cpu", enabled=False):
        return _exact_linear(*(one.bfloat16().float() for one in operands)).bfloat16()


if __name__ == "__main__":
    torch.nn.functional.linear, precision.has_native_bfloat16 = linear, lambda device: True
    learning.main()
