"""A CSI client on dictionaries, through gRPC's Python library. Enumerations are numbers."""
import pathlib
import subprocess
import tempfile

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PROTO = pathlib.Path(__file__).resolve().parents[2] / "src/csi/csi.proto"

SINGLE_NODE_WRITER, SINGLE_NODE_READER_ONLY, MULTI_NODE_READER_ONLY = 1, 2, 3
MULTI_NODE_MULTI_WRITER, SINGLE_NODE_SINGLE_WRITER, SINGLE_NODE_MULTI_WRITER = 5, 6, 7


class Refusal(Exception):
    """`code` is a name such as NOT_FOUND."""

    def __init__(self, method, code, text):
        super().__init__(f"{method}: {code}: {text}")
        self.code, self.text = code, text


def load_schema():
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(
            ["protoc-c", f"--descriptor_set_out={output.name}", f"-I{PROTO.parent}", PROTO],
            check=True,
        )
        return descriptor_pb2.FileDescriptorSet.FromString(output.read()).file[0]


POOL = descriptor_pool.DescriptorPool()
POOL.Add(load_schema())
FACTORY = message_factory.MessageFactory(POOL)


def fill(message, fields):
    for name, value in fields.items():
        field = message.DESCRIPTOR.fields_by_name[name]
        if value is None:
            continue
        if field.message_type and field.message_type.name == "Pair":
            value = [{"key": key, "value": text} for key, text in value.items()]
        if field.label == field.LABEL_REPEATED and field.message_type:
            for item in value:
                fill(getattr(message, name).add(), item)
        elif field.label == field.LABEL_REPEATED:
            getattr(message, name).extend(value)
        elif field.message_type:
            getattr(message, name).SetInParent()
            fill(getattr(message, name), value)
        else:
            setattr(message, name, value)
    return message


def unpack(message):
    """Every field, with None for a message that is absent."""
    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.name == "Pair":
            value = {pair.key: pair.value for pair in value}
        elif field.label == field.LABEL_REPEATED:
            value = [unpack(item) if field.message_type else item for item in value]
        elif field.message_type:
            value = unpack(value) if message.HasField(field.name) else None
        fields[field.name] = value
    return fields


def mounted(mode=SINGLE_NODE_MULTI_WRITER, fs_type="", flags=()):
    return {"mount": {"fs_type": fs_type, "mount_flags": flags}, "access_mode": {"mode": mode}}


def block(mode=SINGLE_NODE_MULTI_WRITER):
    return {"block": {}, "access_mode": {"mode": mode}}


class Driver:
    """`address` is unix:PATH or HOST:PORT."""

    def __init__(self, address, options=()):
        self.channel = grpc.insecure_channel(
            address,
            [
                ("grpc.enable_http_proxy", 0),
                ("grpc.use_local_subchannel_pool", 1),
                ("grpc.initial_reconnect_backoff_ms", 100),
                ("grpc.max_reconnect_backoff_ms", 200),
                *options,
            ],
        )

    def send(self, method, data, timeout=120):
        package = "pluginregistration" if method.startswith("Registration/") else "csi.v1"
        try:
            return self.channel.unary_unary(f"/{package}.{method}")(
                data, timeout=timeout, wait_for_ready=True
            )
        except grpc.RpcError as error:
            raise Refusal(method, error.code().name, error.details()) from None

    def call(self, method, timeout=120, **fields):
        """`method` is such as Controller/CreateVolume."""
        service, name = method.split("/")
        types = POOL.FindServiceByName(f"csi.{service}").FindMethodByName(name)
        request = fill(FACTORY.GetPrototype(types.input_type)(), fields)
        reply = self.send(method, request.SerializeToString(), timeout)
        return unpack(FACTORY.GetPrototype(types.output_type).FromString(reply))
