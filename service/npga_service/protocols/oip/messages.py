"""The protocol's gRPC messages, with the fields that are used here. protobuf skips any others.

They live in a pool of their own, so they cannot clash with a client's in the same process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is its number, its type and its name.
_MESSAGES = {
    "Empty": "",
    "Flag": "1 bool value",
    "Server": "1 string name, 2 string version, 3 string[] extensions",
    "Reference": "1 string name, 2 string version",
    "Model": "1 string name, 2 string[] versions, 3 string platform, 4 Tensor[] inputs, "
    "5 Tensor[] outputs",
    "Contents": "1 bool[] bools, 2 int32[] ints, 3 int64[] longs, 4 uint32[] uints, "
    "5 uint64[] ulongs, 6 float[] floats, 7 double[] doubles, 8 bytes[] texts",
    "Tensor": "1 string name, 2 string datatype, 3 int64[] shape, 5 Contents contents",
    "Value": "1 bool flag, 2 int64 whole, 3 string text, 4 double real, 5 uint64 count",
    "Parameter": "1 string key, 2 Value value",
    "Wanted": "1 string name, 2 Parameter[] parameters",
    "Request": "1 string model_name, 2 string model_version, 3 string id, "
    "4 Parameter[] parameters, 5 Tensor[] inputs, 6 Wanted[] outputs, 7 bytes[] raw_input_contents",
    "Response": "1 string model_name, 2 string model_version, 3 string id, 5 Tensor[] outputs, "
    "6 bytes[] raw_output_contents",
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if is_choice := message_name == "Value":
            message.oneof_decl.add(name="choice")
        for number, kind, name in (field.split() for field in fields.split(",") if field):
            element = kind.removesuffix("[]")
            field = message.field.add(
                name=name, number=int(number), oneof_index=0 if is_choice else None
            )
            field.label = field.LABEL_OPTIONAL if element == kind else field.LABEL_REPEATED
            if element in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, element
            else:
                field.type = field.Type.Value(f"TYPE_{element.upper()}")
    built = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {n: message_factory.GetMessageClass(m) for n, m in built.message_types_by_name.items()}


MESSAGES = _build()
