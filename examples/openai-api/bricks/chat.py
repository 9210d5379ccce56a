from dataclasses import dataclass

from smollm import SmolLM

from broker_runtime import BrickBase


@dataclass
class Message:
    role: str
    content: str


@dataclass
class Chat:
    messages: list[Message]
    max_tokens: int = 256
    temperature: float = 0.0


class Brick(BrickBase):
    OPTIONS = ["model"]
    TRANSIENT = ["model"]

    def setup(self):
        self.model = SmolLM(self.options["model"])

    def process(self, chat: Chat):
        ended = yield from self.model.answer(chat.messages, chat.max_tokens, chat.temperature)
        yield {"finish_reason": "stop" if ended else "length"}
