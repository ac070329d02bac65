"""The classes of the API's messages.

They are made at import from api.binpb, in a descriptor pool of their own. So they work with any
release of Protobuf, and beside any code generated from the same .proto files. Type checkers see
the stubs that scripts/lint has protoc write.
"""

from importlib import resources
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()


def _make_classes() -> dict[str, type]:
    classes: dict[str, type] = {}
    encoded = resources.files(__package__).joinpath("api.binpb").read_bytes()
    for source in descriptor_pb2.FileDescriptorSet.FromString(encoded).file:
        file = _POOL.AddSerializedFile(source.SerializeToString())
        classes |= dict.fromkeys(file.enum_types_by_name, int)
        for name, message in file.message_types_by_name.items():
            classes[name] = message_factory.GetMessageClass(message)
    return classes


if TYPE_CHECKING:
    from codec.standard_pb2 import *  # noqa: F403

    from tensorslice.v1.compute_pb2 import *  # noqa: F403
    from tensorslice.v1.local_pb2 import *  # noqa: F403
    from tensorslice.v1.operation_pb2 import *  # noqa: F403
    from tensorslice.v1.store_pb2 import *  # noqa: F403
    from tensorslice.v1.tensor_pb2 import *  # noqa: F403
else:
    globals().update(_make_classes())


def values_of(enum: str, prefix: str) -> dict[str, Any]:
    """An enum's values but the unspecified one, by their names in lower case and less `prefix`."""
    values = _POOL.FindEnumTypeByName(f"tensorslice.v1.{enum}").values
    return {each.name.removeprefix(prefix).lower(): each.number for each in values if each.number}
