"""DINOv2's graph, node by node, since a traced one would have no quick int8 form.

In int8 each product quantises its input by that input's own range. So the graph takes one image at
a time, and a code depends on no other image.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from npga.training.backbones.oddity import Oddity
from npga.training.backbones.trunk import EPSILON, Trunk
from npga.training.graph import CONTRIB, Graph

_LEVELS = 127
_SMOOTHING = 0.5
"""How much of a channel's range is moved from the activations into the weights."""

type Affine = tuple[Tensor, Tensor]
type Ranges = dict[nn.Module, tuple[Tensor, Tensor]]


def is_written(trunk: Trunk) -> bool:
    config = trunk.model.config
    plain = config.model_type in ("dinov2", "dinov2_with_registers") and not config.use_swiglu_ffn
    return bool(plain and trunk.layers and config.hidden_act == "gelu")


@torch.no_grad()
def emit(
    trunk: Trunk, oddity: Oddity | None, int8: bool, is_fine: bool, graph: Graph, planes: str
) -> str:
    """What `trunk` gives for planes of its own size.

    If it `is_fine`, each block's last product stays in float32, which lessens int8's error.
    """
    model, op = trunk.model, graph.op
    blocks, width = model.encoder.layer, model.config.hidden_size
    heads, ranges = model.config.num_attention_heads, _ranges(trunk) if int8 else None
    x, leading, count = _emit_tokens(graph, trunk, planes)
    groups: list[str] = []
    for at in range(len(blocks) + 1):
        if at:
            # Rounding in the first block would do as much harm as in all the others together.
            product = partial(_emit_int8 if int8 and at > 1 else _emit_float, graph)
            closing = partial(_emit_float, graph) if is_fine else product
            x = _emit_block(graph, blocks[at - 1], x, heads, ranges, product, closing)
        if at in trunk.taps(len(blocks) + 1):
            state = op("LayerNormalization", x, torch.ones(width), epsilon=EPSILON)
            cells = op("Slice", state, [leading], [count], [1])
            if oddity and at == trunk.local_tap(len(blocks) + 1):
                groups.insert(0, oddity.emit(graph, cells))
            share = torch.full((1, count - leading), 1 / (count - leading))
            mean = op("MatMul", share, cells)  # Far quicker than ReduceMean, on this axis.
            centred = op("Sub", cells, mean)
            variance = op("MatMul", share, op("Mul", centred, centred))
            groups += [mean, op("ReduceMax", cells, [1]), op("Sqrt", op("Add", variance, EPSILON))]
            groups.append(op("Slice", state, [0], [1], [1]))
    last = model.layernorm
    token = op("Slice", x, [0], [1], [1])
    groups[-1] = op("LayerNormalization", token, last.weight, last.bias, epsilon=last.eps)
    return op("Concat", *(op("Flatten", group) for group in groups), axis=1)


def _emit_tokens(graph: Graph, trunk: Trunk, planes: str) -> tuple[str, int, int]:
    """The first block's input, how many tokens come before the patches, and how many in all."""
    op, embeddings = graph.op, trunk.model.embeddings
    projection = embeddings.patch_embeddings.projection
    (patch, _), width = projection.kernel_size, projection.out_channels
    blank = embeddings(projection.weight.new_zeros(1, 3, trunk.side, trunk.side))
    leading = blank.shape[1] - (trunk.side // patch) ** 2
    cells = op("Conv", planes, projection.weight, strides=[patch, patch])
    tokens = op("Transpose", op("Reshape", cells, [0, width, -1]), perm=[0, 2, 1])
    return op("Add", op("Pad", tokens, [0, leading, 0, 0, 0, 0]), blank), leading, blank.shape[1]


def _emit_block(
    graph: Graph,
    block: nn.Module,
    x: str,
    heads: int,
    ranges: Ranges | None,
    product: Callable[[str, Affine], str],
    closing: Callable[[str, Affine], str],
) -> str:
    op, get = graph.op, block.get_submodule

    def affine(name: str, scale: str = "") -> Affine:
        gain = block.get_parameter(f"{scale}.lambda1")[:, None] if scale else 1
        weight, bias = block.get_parameter(f"{name}.weight"), block.get_parameter(f"{name}.bias")
        return weight * gain, (bias[:, None] * gain)[:, 0]

    def norm(x: str, name: str, own: Affine) -> str:
        return op("LayerNormalization", x, *own, epsilon=get(name).eps)

    first, second, up = affine("norm1"), affine("norm2"), affine("mlp.fc1")
    q, k, v = (affine(f"attention.{name}_proj") for name in "qkv")
    out, down = affine("attention.o_proj", "layer_scale1"), affine("mlp.fc2", "layer_scale2")
    if ranges:
        v, (out,) = _smoothed(v, [out], *ranges[get("attention.o_proj")])
        first, (q, k, v) = _smoothed(first, [q, k, v], *ranges[get("attention.q_proj")])
        second, (up,) = _smoothed(second, [up], *ranges[get("mlp.fc1")])

    normed = norm(x, "norm1", first)
    if ranges:
        joined = product(normed, (torch.cat([q[0], k[0], v[0]]), torch.cat([q[1], k[1], v[1]])))
        width = len(q[1])
        own = (op("Slice", joined, [i * width], [(i + 1) * width], [2]) for i in range(3))
        mixed = op("MultiHeadAttention", *own, num_heads=heads, domain=CONTRIB)
    else:
        mixed = _emit_attention(graph, [product(normed, each) for each in (q, k, v)], heads, q)
    x = op("Add", x, product(mixed, out))
    hidden = product(norm(x, "norm2", second), up)
    gate = op("Add", op("Erf", op("Div", hidden, 2**0.5)), 1.0)
    return op("Add", x, closing(op("Mul", op("Mul", hidden, gate), 0.5), down))


def _emit_attention(graph: Graph, qkv: list[str], heads: int, query: Affine) -> str:
    op, size = graph.op, len(query[1]) // heads
    q, k, v = (
        op("Transpose", op("Reshape", each, [0, 0, heads, size]), perm=order)
        for each, order in zip(qkv, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    shares = op("Softmax", op("Mul", op("MatMul", q, k), size**-0.5))
    return op("Reshape", op("Transpose", op("MatMul", shares, v), perm=[0, 2, 1, 3]), [0, 0, -1])


def _emit_float(graph: Graph, x: str, layer: Affine) -> str:
    return graph.op("Add", graph.op("MatMul", x, layer[0].T), layer[1])


def _emit_int8(graph: Graph, x: str, layer: Affine) -> str:
    levels, steps = _quantised(layer[0])
    zeros = np.zeros(len(steps), np.int8)
    return graph.op("DynamicQuantizeMatMul", x, levels.T, steps, zeros, layer[1], domain=CONTRIB)


def _quantised(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a step for each output unit, on which no CPU saturates.

    Without VNNI, x86 adds each pair of neighbouring products in 16 bits. Inputs go up to 255, so a
    pair of weights may sum to 128. Bounding the sums costs far less than a bit of every weight.
    """
    sums = weight.unflatten(1, (-1, 2)).sum(dim=2)
    steps = torch.cat([weight, sums], dim=1).abs().amax(dim=1).clamp(min=1e-12) / _LEVELS
    return (weight / steps[:, None]).round().char(), steps


def _smoothed(
    before: Affine, after: list[Affine], low: Tensor, high: Tensor
) -> tuple[Affine, list[Affine]]:
    """The same function, with the channels between the layers centred and of more even range.

    A few wide channels would otherwise set the step for all (Xiao and others, SmoothQuant, 2023).
    """
    columns = torch.cat([weight for weight, _ in after]).abs().amax(dim=0)
    centre = (low + high) / 2
    scale = (high - centre + 1e-5) ** _SMOOTHING / (columns + 1e-5) ** (1 - _SMOOTHING)
    weight, bias = before
    divided = weight / scale.reshape(-1, *[1] * (weight.dim() - 1)), (bias - centre) / scale
    return divided, [(weight * scale, bias + weight @ centre) for weight, bias in after]


def _ranges(trunk: Trunk) -> Ranges:
    """Each linear layer's least and greatest inputs, on photographs that come with scikit-learn.

    Which channels are wide depends on the weights, and hardly on the pictures.
    """
    from sklearn.datasets import load_sample_images

    ranges: Ranges = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        ranges[layer] = inputs[0].flatten(0, 1).aminmax(dim=0)

    size, (order, gain, offset) = (trunk.side, trunk.side), trunk.colours
    pixels = np.stack(
        [np.asarray(Image.fromarray(a).resize(size)) for a in load_sample_images().images]
    )
    planes = torch.from_numpy(pixels).movedim(3, 1)[:, order] * gain + offset
    linear = (module for module in trunk.modules() if isinstance(module, nn.Linear))
    hooks = [module.register_forward_pre_hook(note) for module in linear]
    trunk(planes.to(trunk.model.device))
    for hook in hooks:
        hook.remove()
    return ranges
