"""A small builder for ONNX graphs, with which each module writes its own inference step."""

import copy
import logging
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from npga.inputs.spec import Array, InputSpec
from npga.store.manifest import CLIPPED

OPSET = 18
WEIGHT_LEVELS = 64
"""Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 still fits."""

type Operand = str | float | list[int] | Array | Tensor


class Graph:
    """Nodes in the order of their adding. An operand is a value's name, or a constant."""

    def __init__(self, spec: InputSpec) -> None:
        self.spec = spec
        self._peaks: list[str] = []
        kind = helper.np_dtype_to_tensor_dtype(spec.dtype)
        self.proto = helper.make_graph(
            [], "npga", [helper.make_tensor_value_info("x", kind, ["N", *spec.shape])], []
        )

    def op(self, kind: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        inputs = [o if isinstance(o, str) else self._constant(o) for o in operands]
        name = name or f"{kind}_{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def named(self, value: str, name: str, width: int | None, *, output: bool = True) -> str:
        """Declare a float32 value of shape (N, width) or (N,), so that it can be asked for."""
        shape: list[str | int] = ["N"] if width is None else ["N", width]
        info = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        (self.proto.output if output else self.proto.value_info).append(info)
        return self.op("Identity", value, name=name)

    def sliced(self, codes: str, parts: Iterable[slice]) -> list[str]:
        return [self.op("Slice", codes, [part.start], [part.stop], [1]) for part in parts]

    def may_clip(self, maps: str) -> str:
        """Have the graph tell of each sample for which these uint8 maps reach their ceiling."""
        self._peaks.append(self.op("ReduceMax", maps, [1, 2, 3], keepdims=0))
        return maps

    def example(self) -> Tensor:
        """An input to trace with."""
        return torch.from_numpy(np.zeros((2, *self.spec.shape), self.spec.dtype))

    def traced(self, module: nn.Module, x: str, example: Tensor) -> str:
        """Add the nodes of a module that cannot write its own, as torch.onnx finds them."""
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                copy.deepcopy(module).cpu(),
                (example,),
                dynamic_shapes=({0: "N"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        inner = onnx.compose.add_prefix(
            program.model_proto, f"traced_{len(self.proto.node)}/"
        ).graph
        self.op("Identity", x, name=inner.input[0].name)
        for node in inner.node:
            node.ClearField("metadata_props")  # Stack traces, with the trainer's paths in them.
        self.proto.node.extend(inner.node)
        self.proto.initializer.extend(inner.initializer)
        return str(inner.output[0].name)

    def serialise(self) -> bytes:
        if self._peaks:
            highest = self.op("Cast", self.op("Max", *self._peaks), to=onnx.TensorProto.FLOAT)
            self.op("Greater", highest, 254.0, name=CLIPPED)
            flags = helper.make_tensor_value_info(CLIPPED, onnx.TensorProto.BOOL, ["N"])
            self.proto.output.append(flags)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(self.proto, opset_imports=opsets, ir_version=8)
        model.producer_name = "npga"
        return bytes(model.SerializeToString())

    def _constant(self, value: float | list[int] | Array | Tensor) -> str:
        array = value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        name = f"constant_{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name


def quantise(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and one step for each output unit, whose product is nearest the weights."""
    rows = weight.detach().flatten(1)
    steps = rows.abs().amax(dim=1).clamp(min=1e-12) / WEIGHT_LEVELS
    return (rows / steps[:, None]).round().char().reshape(weight.shape), steps


def snapped(weight: Tensor) -> Tensor:
    """Weights moved onto the int8 grid, so that both graphs can hold the very same ones."""
    levels, steps = quantise(weight)
    return (levels.flatten(1) * steps[:, None]).reshape(weight.shape)
