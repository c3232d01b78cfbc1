"""The fields of onnx.proto that cycnn uses; the `onnx` package takes most of a second to import."""

from enum import IntEnum
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "type name number", and "*" marks a repeated one. Enums travel as int32.
_MESSAGES = {
    "Model": "int64 ir_version 1, string producer_name 2, Graph graph 7, *Opset opset_import 8,"
    " *Entry metadata_props 14",
    "Opset": "string domain 1, int64 version 2",
    "Entry": "string key 1, string value 2",
    "Graph": "*Node node 1, string name 2, *Tensor initializer 5, *ValueInfo input 11,"
    " *ValueInfo output 12, *bytes sparse_initializer 15",
    "Node": "*string input 1, *string output 2, string name 3, string op_type 4,"
    " *Attribute attribute 5, string domain 7",
    "Attribute": "string name 1, float f 2, int64 i 3, bytes s 4, Tensor t 5, *float floats 7,"
    " *int64 ints 8, *bytes strings 9, int32 type 20",
    "Tensor": "*int64 dims 1, int32 data_type 2, *float float_data 4, *int32 int32_data 5,"
    " *int64 int64_data 7, string name 8, bytes raw_data 9, *double double_data 10,"
    " *uint64 uint64_data 11, *Entry external_data 13, int32 data_location 14",
    "ValueInfo": "string name 1, Type type 2",
    "Type": "TensorType tensor_type 1",
    "TensorType": "int32 elem_type 1, Shape shape 2",
    "Shape": "*Dimension dim 1",
    "Dimension": "int64 dim_value 1, string dim_param 2",
}


class Kind(IntEnum):
    """The kinds of attribute."""

    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14


def _model_class() -> Any:
    # proto3 checks that text is UTF-8, where proto2 would hand back bytes in place of a str.
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto", syntax="proto3")
    for message_name, rows in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for row in rows.split(","):
            kind, name, number = row.split()
            field = message.field.add(name=name, number=int(number))
            if kind.startswith("*"):
                kind, field.label = kind[1:], field.LABEL_REPEATED
            else:  # ONNX tells a zero from an absent field, which proto3 does only in a oneof
                field.label, field.oneof_index = field.LABEL_OPTIONAL, len(message.oneof_decl)
                message.oneof_decl.add(name=f"has_{name}")
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # the default pool may hold the `onnx` package's types
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


Model = _model_class()
