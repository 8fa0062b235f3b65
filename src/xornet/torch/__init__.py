"""Binary layers for PyTorch, and training of convolutional networks. Needs the extra `torch`."""

from xornet.extras import require_extra

require_extra("torch", "xornet.torch")

from xornet.torch.binarizing import binarize  # noqa: E402
from xornet.torch.layers import BinaryConv1d, BinaryConv2d, BinaryLinear, Sign, XnorBlock, sign  # noqa: E402

__all__ = ["BinaryConv1d", "BinaryConv2d", "BinaryLinear", "Sign", "XnorBlock", "binarize", "sign"]
