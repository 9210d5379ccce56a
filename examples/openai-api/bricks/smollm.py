"""SmolLM2, a Llama, in NumPy alone. Put your own runtime here: the brick needs only something that yields text."""

import json
from pathlib import Path

import numpy
from tokenizers import Tokenizer

LONGEST = 2048  # tokens of a question, and of an answer


class SmolLM:
    def __init__(self, folder):
        self.config = json.loads(Path(folder, "config.json").read_text())
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
        self.weights = dict(read_bfloat16(Path(folder, "model.safetensors")))
        self.width = self.config["hidden_size"] // self.config["num_attention_heads"]  # of a head
        self.frequencies = self.config["rope_theta"] ** -(numpy.arange(0, self.width, 2) / self.width)

    def answer(self, messages, most, temperature):
        """Yields pieces of text, and returns whether the model has ended its answer itself."""
        prompt = "".join(f"<|im_start|>{it.role}\n{it.content}<|im_end|>\n" for it in messages)
        new = list(self.tokenizer.encode(f"{prompt}<|im_start|>assistant\n").ids)
        if len(new) > LONGEST:
            raise ValueError(f"The messages have {len(new)} tokens, and may have {LONGEST}.")
        past, unsaid, random = {}, [], numpy.random.default_rng()
        for _ in range(min(most, LONGEST)):
            scores = self.scores(new, past)
            new = [int((scores + temperature * random.gumbel(size=len(scores))).argmax())]
            if new == [self.config["eos_token_id"]]:
                return True
            unsaid += new
            if not (text := self.tokenizer.decode(unsaid)).endswith("\ufffd"):  # a letter may take several tokens
                unsaid = []
                yield text
        return False

    def scores(self, tokens, past):
        """Of the next token. `past` keeps each layer's keys and values."""
        table = self.weights["embed_tokens"]
        x = table[tokens]
        for layer in (f"layers.{number}" for number in range(self.config["num_hidden_layers"])):
            x = x + self.attend(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", past)
            y = self.norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (y @ self.weights[f"{layer}.mlp.{name}_proj"].T for name in ("gate", "up"))
            x = x + (gate * (1 + numpy.tanh(gate / 2)) / 2 * up) @ self.weights[f"{layer}.mlp.down_proj"].T
        return table @ self.norm(x[-1], "norm")

    def attend(self, x, name, past):
        groups, count = self.config["num_key_value_heads"], len(x)
        query, key, value = (
            (x @ self.weights[f"{name}.{part}_proj"].T).reshape(count, groups, -1, self.width).transpose(1, 2, 0, 3)
            for part in "qkv"
        )
        keys, values = past.get(name, (key[:, :, :0], value[:, :, :0]))
        places = numpy.arange(count) + keys.shape[2]
        keys, values = numpy.concatenate([keys, self.rotate(key, places)], 2), numpy.concatenate([values, value], 2)
        past[name] = keys, values
        fit = self.rotate(query, places) @ keys.swapaxes(2, 3) / self.width**0.5
        fit[..., places[:, None] < numpy.arange(keys.shape[2])] = -numpy.inf
        fit = numpy.exp(fit - fit.max(-1, keepdims=True))
        heard = (fit / fit.sum(-1, keepdims=True)) @ values
        return heard.transpose(2, 0, 1, 3).reshape(count, -1) @ self.weights[f"{name}.o_proj"].T

    def rotate(self, x, places):
        angles = numpy.outer(places, self.frequencies).astype("float32")
        (a, b), cos, sin = numpy.split(x, 2, -1), numpy.cos(angles), numpy.sin(angles)
        return numpy.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    def norm(self, x, name):
        return x / numpy.sqrt((x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"]) * self.weights[name]


def read_bfloat16(path):
    with path.open("rb") as file:
        header = json.loads(file.read(size := int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        halves = numpy.fromfile(path, "<u2", (stop - start) // 2, offset=8 + size + start)
        weights = numpy.left_shift(halves, 16, dtype="uint32").view("float32").reshape(entry["shape"])
        yield name.removeprefix("model.").removesuffix(".weight"), weights
