"""examples/openai-api, with its real models and OpenAI's own client."""

import numpy
import openai
import pytest

from composer.build.models import fetch_models
from composer.check.planning import plan
from composer.errors import ComposerError
from tests.broker_runtime.serving.endpoint.calling import serving
from tests.support import free_port
from tests.test_examples import copy_example

pytest.importorskip("onnxruntime")


def test_a_stock_client_gets_embeddings_and_a_streamed_chat(project, require):
    copy_example(project, "openai-api")
    port, file = free_port(), project.root / "solution.json"
    file.write_text(file.read_text().replace("8080", str(port)))
    try:
        fetch_models(plan(file))
    except ComposerError as error:
        require(False, f"the models from the Hugging Face Hub ({error})")
    with serving(project, port, env={"OPENBLAS_NUM_THREADS": "1"}) as (_, call):
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=call.token, max_retries=0)

        answer = client.embeddings.create(model="minilm", input=["a puppy", "a young dog", "the tax office"])
        puppy, dog, tax = (numpy.array(it.embedding) for it in answer.data)
        assert len(puppy) == 384 and puppy @ dog > 0.6 > 0.3 > puppy @ tax
        [alone] = client.embeddings.create(model="minilm", input="a puppy", encoding_format="float").data
        assert alone.embedding == pytest.approx(puppy, abs=1e-4)

        question = {"model": "smollm", "messages": [{"role": "user", "content": "What is the capital of France?"}]}
        chunks = [it.choices[0] for it in client.chat.completions.create(**question, max_tokens=6, stream=True)]
        assert [it.delta.content for it in chunks] == ["The", " capital", " of", " France", " is", " Paris", None]
        assert (chunks[0].delta.role, chunks[-1].finish_reason) == ("assistant", "length")
        whole = client.chat.completions.create(**question, max_completion_tokens=2)
        assert whole.choices[0].message.content == "The capital"
        with pytest.raises(openai.UnprocessableEntityError, match="messages"):
            client.chat.completions.create(model="smollm", messages="hello")
