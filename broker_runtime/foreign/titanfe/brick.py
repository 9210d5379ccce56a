"""The base classes of a Titan brick."""

from typing import Any, Self

from broker_runtime.foreign.titanfe.host import TitanHost


class ConfigurationError(Exception):
    pass


class BrickBase:
    COMPOSER_HOST = TitanHost

    def __init__(self, adapter: Any, parameters: dict[str, Any] | None = None) -> None:
        self.adapter = adapter
        self.parameters = parameters

    def __enter__(self) -> Self:
        self.setup()
        return self

    def __exit__(self, *_: object) -> None:
        self.teardown()

    def setup(self) -> None:
        pass

    def teardown(self) -> None:
        pass


class InletBrickBase(BrickBase):
    def stop_processing(self) -> None:
        pass
