"""A small builder for ONNX graphs, with which each module writes its own inference step."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from npga.inputs.spec import Array, InputSpec
from npga.store.manifest import CLIPPED

OPSET = 18
CONTRIB = "com.microsoft"
"""The domain of onnxruntime's own operators, which only an int8 graph may use."""
WEIGHT_LEVELS = 64
"""Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 still fits."""

type Operand = str | float | list[int] | Array | Tensor


class Graph:
    """Nodes in the order of their adding. An operand is a value's name, or a constant."""

    def __init__(self, spec: InputSpec, prefix: str = "") -> None:
        self.spec, self._prefix = spec, prefix
        self._peaks: list[str] = []
        self.marks: dict[object, str] = {}
        """Values that one writer leaves for another."""
        kind = helper.np_dtype_to_tensor_dtype(spec.dtype)
        self.proto = helper.make_graph(
            [], "npga", [helper.make_tensor_value_info("x", kind, ["N", *spec.shape])], []
        )

    def op(self, kind: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        inputs = [o if isinstance(o, str) else self._constant(o) for o in operands]
        name = name or f"{self._prefix}{kind}_{len(self.proto.node)}"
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

    def unit(self, rows: str) -> str:
        """Each row at length 1. LpNormalization has no CUDA kernel."""
        return self.op("Div", rows, self.op("Max", self.op("ReduceL2", rows, [-1]), 1e-12))

    def largest(self, rows: str, count: int) -> str:
        """So many of each row's values."""
        values = self.op("TopK", rows, [count])
        self.proto.node[-1].output.append(f"{values}_places")
        return values

    def may_clip(self, maps: str) -> str:
        """Have the graph tell of each sample for which these uint8 maps reach their ceiling."""
        self._peaks.append(self.op("ReduceMax", maps, [1, 2, 3], keepdims=0))
        return maps

    def one_by_one(self, write: Callable[[Graph, str], str], batch: str) -> str:
        """Add nodes that are run for each sample on its own, as a batch of one."""
        body = Graph(self.spec, f"each_{len(self.proto.node)}/")
        sample = f"{body._prefix}sample"
        result = body.op("Squeeze", write(body, body.op("Unsqueeze", sample, [0])), [0])
        body.proto.ClearField("input")
        for name, ends in ((sample, body.proto.input), (result, body.proto.output)):
            ends.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        return self.op("Scan", batch, body=body.proto, num_scan_inputs=1)

    def traced(self, module: nn.Module) -> onnx.ModelProto:
        """The nodes of a module that cannot write its own, as torch.onnx finds them."""
        example = torch.from_numpy(np.zeros((2, *self.spec.shape), self.spec.dtype))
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
        return program.model_proto

    def include(self, traced: onnx.ModelProto) -> str:
        """Apply it to the graph's input."""
        inner = onnx.compose.add_prefix(traced, f"traced_{len(self.proto.node)}/").graph
        self.op("Identity", "x", name=inner.input[0].name)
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
        bodies = (each.g for node in self.proto.node for each in node.attribute)
        if any(node.domain == CONTRIB for body in bodies for node in body.node):
            opsets.append(helper.make_opsetid(CONTRIB, 1))
        model = helper.make_model(self.proto, opset_imports=opsets, ir_version=8)
        model.producer_name = "npga"
        return bytes(model.SerializeToString())

    def _constant(self, value: float | list[int] | Array | Tensor) -> str:
        array = value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        name = f"{self._prefix}constant_{len(self.proto.initializer)}"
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
