"""A gRPC model as Graphene's tutorials write them, and a client that makes one call at a time.

model.py serve ADDRESS MILLISECONDS  |  model.py call ADDRESS COUNT
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

messages, services = grpc.protos_and_services("model.proto")


class Model(services.ThermometerServicer):
    def convert(self, reading, context):
        if wait := float(sys.argv[3]):
            time.sleep(wait / 1000)  # as for a GPU, or for other cores
        return messages.Converted(id=reading.id, fahrenheit=reading.value * 1.8 + 32)


if sys.argv[1] == "serve":
    server = grpc.server(ThreadPoolExecutor(10))
    services.add_ThermometerServicer_to_server(Model(), server)
    server.add_insecure_port(sys.argv[2])
    server.start()
    server.wait_for_termination()
else:
    channel, count = grpc.insecure_channel(sys.argv[2]), int(sys.argv[3])
    grpc.channel_ready_future(channel).result(60)
    stub, started = services.ThermometerStub(channel), time.time()
    for i in range(count):
        stub.convert(messages.Reading(id=i, sensor=f"s{i % 100}", value=i % 1000 / 10))
    print(count / (time.time() - started))
