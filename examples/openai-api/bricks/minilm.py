import numpy
import onnxruntime
from tokenizers import Padding, Tokenizer, Truncation


class MiniLM:
    def __init__(self, folder):
        self.session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx")
        tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        tokenizer.truncation, tokenizer.padding = Truncation(max_length=256), Padding()
        self.tokenizer = tokenizer.compile()

    def embed(self, texts):
        """For each text, the mean of its tokens' vectors, at a length of 1."""
        encoded = self.tokenizer.encode_batch(texts)
        ids = numpy.array([one.ids for one in encoded], "int64")
        mask = numpy.array([one.attention_mask for one in encoded], "int64")
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
        sums = (self.session.run(None, inputs)[0] * mask[..., None]).sum(axis=1, dtype="float32")
        return sums / numpy.linalg.norm(sums, axis=1, keepdims=True)
