import json
from typing import Any

from broker_runtime.foreign.pyleus.storm import SimpleBolt, StormTuple


class JSONFieldsBolt(SimpleBolt):
    """Takes tuples of one JSON text, and emits what `extract_fields` gives, unless that is None."""

    def extract_fields(self, json_dict: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method extract_fields(self, json_dict).")

    def process_tuple(self, tup: StormTuple) -> None:
        [text] = tup.values
        if (fields := self.extract_fields(json.loads(text))) is not None:
            self.emit(fields, anchors=[tup])
