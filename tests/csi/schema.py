#!/usr/bin/python3
"""Compares src/csi/csi.proto with the specification, as a kubelet has it built in.

usage: schema.py KUBELET
"""
import re
import sys
import zlib

from client import PROTO, load_schema
from google.protobuf import descriptor_pb2

FIELD = descriptor_pb2.FieldDescriptorProto
# Well-known types, which are in other files: each field that we use, by name, number and type.
WELL_KNOWN = {
    "Timestamp": ("seconds", 1, FIELD.TYPE_INT64),
    "BoolValue": ("value", 1, FIELD.TYPE_BOOL),
}
# Enumerations that the C source spells out, by their prefix there.
ENUMERATIONS = {
    "CONTROLLER_": ".csi.v1.ControllerServiceCapability.RPC",
    "NODE_": ".csi.v1.NodeServiceCapability.RPC",
    "UNIT_": ".csi.v1.VolumeUsage",
    "": ".csi.v1.VolumeCapability.AccessMode",
}


def find_specification(kubelet):
    for match in re.finditer(rb"\x1f\x8b\x08\x00\x00\x00\x00\x00", kubelet):
        try:
            data = zlib.decompressobj(31).decompress(kubelet[match.start() :][:100000])
        except zlib.error:
            continue
        if b"\x06csi.v1" in data[:200]:
            return descriptor_pb2.FileDescriptorProto.FromString(data)
    sys.exit("this kubelet has no compressed copy of the specification")


def index(prefix, messages):
    for message in messages:
        yield f"{prefix}.{message.name}", message
        yield from index(f"{prefix}.{message.name}", message.nested_type)


def compare(ours, theirs, our_name, their_name):
    """Returns how many fields it has compared."""
    if their_name.startswith(".google.protobuf."):
        (field,) = ours[our_name].field
        assert (field.name, field.number, field.type) == WELL_KNOWN[their_name.split(".")[-1]]
        return 1
    count = 0
    for field in ours[our_name].field:
        other = next(each for each in theirs[their_name].field if each.name == field.name)
        kind = FIELD.TYPE_INT32 if other.type == FIELD.TYPE_ENUM else other.type
        assert (field.number, field.label, field.type) == (other.number, other.label, kind), (
            our_name,
            field.name,
        )
        count += 1
        if field.type == FIELD.TYPE_MESSAGE:
            count += compare(ours, theirs, field.type_name, other.type_name)
    return count


def compare_enumerations(theirs, source):
    count = 0
    for name, number in re.findall(
        r"\b((?:CONTROLLER|NODE|UNIT|SINGLE|MULTI)_\w+) = (\d+)", source
    ):
        prefix = next(prefix for prefix in ENUMERATIONS if name.startswith(prefix))
        values = {
            each.name: each.number for each in theirs[ENUMERATIONS[prefix]].enum_type[0].value
        }
        assert values[name[len(prefix) :]] == int(number), name
        count += 1
    return count


def main():
    with open(sys.argv[1], "rb") as kubelet:
        specification = find_specification(memoryview(kubelet.read()))
    schema = load_schema()
    ours = dict(index(".csi", schema.message_type))
    theirs = dict(index(".csi.v1", specification.message_type))
    methods = {(s.name, m.name): m for s in specification.service for m in s.method}
    fields = 0
    for service in schema.service:
        for method in service.method if service.name != "Registration" else ():
            other = methods[service.name, method.name]
            fields += compare(ours, theirs, method.input_type, other.input_type)
            fields += compare(ours, theirs, method.output_type, other.output_type)
    source = "".join(path.read_text() for path in PROTO.parent.glob("*.c"))
    print(f"{fields} fields and {compare_enumerations(theirs, source)} values agree")


main()
