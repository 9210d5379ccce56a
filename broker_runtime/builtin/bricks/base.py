"""What the ready-made bricks share: declared options, and ports for what they cannot take."""

from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from broker_runtime.api.brick import BrickBase
from broker_runtime.api.plugin import Settings
from broker_runtime.builtin.bricks.options import DURATIONS, MICROS, Wiring
from broker_runtime.errors import RunError

S = TypeVar("S", bound=Settings)
WIRING = "wiring"
LATEST_SECOND = 10**11  # the year 5138; as milliseconds, 1973
UNMATCHED_PORT = "unmatched"


class ReadyBrick(BrickBase, Generic[S]):
    """All that changes is in the attribute `held`, and the rest is made by `prepare`."""

    SETTINGS: ClassVar[type[Settings]]
    settings: S

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.OPTIONS = [*cls.SETTINGS.__struct_fields__, WIRING] if hasattr(cls, "SETTINGS") else []

    def setup(self) -> None:
        given = {name: value for name, value in self.parameters.items() if name != WIRING}
        try:
            settings: Any = self.SETTINGS.read(given)
        except msgspec.ValidationError as error:
            raise RunError(f"An option does not fit: {error}.") from None
        self.settings, self.wiring = settings, msgspec.convert(self.parameters.get(WIRING, {}), Wiring)
        self.prepare()
        self.TRANSIENT = [name for name in vars(self) if name != "held"]

    def prepare(self) -> None:
        pass

    def refuse_other_unit(self, at: int) -> None:
        """For a time that was a number, here in microseconds. Milliseconds would make "1m" mean 60 ms."""
        if at < LATEST_SECOND * MICROS:
            return
        for name in DURATIONS:
            if isinstance(given := self.parameters.get(name), str) and given.strip()[-1].isalpha():
                raise RunError(
                    f'A time of {at // MICROS} is hardly in seconds, which "{name}": "{given}" takes it to be. '
                    f'Give "{name}" and "lateness" as bare numbers in the unit of the times.'
                )

    def is_connected(self, port: str) -> bool:
        return self.wiring.outputs is None or port in self.wiring.outputs

    def divert(self, packet: Any, port: str, cause: str) -> None:
        """To `port`, or else to the dead letters."""
        if self.is_connected(port):
            self.adapter.emit_new_packet(packet, port)
        else:
            self.adapter.set_aside(packet, f'{cause} To handle such packets, connect the port "{port}".')
