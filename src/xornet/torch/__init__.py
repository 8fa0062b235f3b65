"""Binary layers for PyTorch, and training of convolutional networks. Needs the extra `torch`."""

from xornet.extras import require_extra

require_extra("torch", "xornet.torch")

from xornet.torch.layers import (  # noqa: E402
    BinaryConv2d,
    BinaryLinear,
    Sign,
    XnorBlock,
    binarize,
    sign,
)

__all__ = ["BinaryConv2d", "BinaryLinear", "Sign", "XnorBlock", "binarize", "sign"]
