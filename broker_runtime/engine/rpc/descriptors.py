"""Message classes from a FileDescriptorSet. Unlike a generated module, that loads on any version of protobuf."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class Descriptors:
    def __init__(self, descriptor_set: bytes) -> None:
        self.files = list(descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file)
        self.pool: Any = descriptor_pool.DescriptorPool()  # a pool of its own, so no name clashes with the brick's
        for file in self.files:
            self.pool.AddSerializedFile(file.SerializeToString())
        factory: Any = message_factory
        # GetMessageClass came in protobuf 4.22, and a brick may pin an older one.
        self._class_of = getattr(factory, "GetMessageClass", None) or factory.MessageFactory(self.pool).GetPrototype

    def message_class(self, name: str) -> Any:
        return self._class_of(self.pool.FindMessageTypeByName(name))
