from tests.composer.build.images.support import locked_registry, registry  # noqa: F401
