from tests.images.support import locked_registry, registry  # noqa: F401
