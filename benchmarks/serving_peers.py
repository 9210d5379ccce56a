"""The model of flows/served.py on mosec or LitServe: SERVER=mosec PORT=8080 python serving_peers.py"""

import os
import sys

from flows.served import predict

PORT = int(os.environ["PORT"])

if os.environ["SERVER"] == "mosec":
    import mosec

    class Model(mosec.Worker):
        def forward(self, requests):
            return [{"y": y} for y in predict([request["x"] for request in requests])]

    def serve():
        sys.argv[1:] = f"--address 127.0.0.1 --port {PORT} --log-level error".split()
        server = mosec.Server()
        server.append_worker(Model, max_batch_size=64, max_wait_time=1, route="/p")
        server.run()
else:
    import litserve

    class Model(litserve.LitAPI):
        def setup(self, device): ...

        def decode_request(self, request):
            return request["x"]

        def batch(self, inputs):
            return inputs

        def predict(self, numbers):
            return predict(numbers)

        def encode_response(self, y):
            return {"y": y}

    def serve():
        server = litserve.LitServer(Model(max_batch_size=64, batch_timeout=0.001, api_path="/p"), accelerator="cpu")
        server.run(host="127.0.0.1", port=PORT, generate_client_file=False, log_level="error")


if __name__ == "__main__":
    serve()
