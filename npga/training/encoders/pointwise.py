"""Linear layers computed as 1x1 convolutions, which is the same arithmetic by a faster route."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class LinearAsConvolution(TorchFunctionMode):
    """Torch gives float32 products to MKL, which runs at half of oneDNN's rate on AMD's AVX-512."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is functional.linear and args[0].is_cpu:
            function = _pointwise
        return function(*args, **(kwargs or {}))


def _pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The rows become the pixels of one channels-last image, so nothing is copied."""
    image = x.reshape(1, -1, 1, x.shape[-1]).movedim(3, 1)
    products = functional.conv2d(image, weight[:, :, None, None], bias)
    return products.movedim(1, 3).reshape(*x.shape[:-1], len(weight))
