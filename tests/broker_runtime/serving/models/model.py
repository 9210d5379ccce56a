"""A model that knows nothing of Composer: model.py DESCRIPTORS ADDRESS.

It dies once at the house DIE_AT, leaving the file `died` in its shared folder; and always at the house POISON.
"""

import itertools
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, message_factory

CLASSES = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file)
Empty, House, Price, Quote = (CLASSES[name] for name in ("Empty", "House", "Price", "Quote"))
SHARED = Path(os.environ["SHARED_FOLDER_PATH"])
HOUSES = 300
cursor = itertools.count()


def met(house):
    if str(house.id) == os.environ.get("DIE_AT") and not (SHARED / "died").exists():
        (SHARED / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if str(house.id) == os.environ.get("POISON"):
        os.kill(os.getpid(), signal.SIGKILL)
    return house


def predict(house, context):
    if met(house).area < 0:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "an area is never negative")
    time.sleep(0.003 * (house.id % 7 == 0))  # so that answers overtake each other
    return Price(id=house.id, price=house.area * 10)


def running(houses, _):
    total = 0
    for house in houses:
        total += met(house).area
        yield Price(id=house.id, price=total)


def next_house(_, context):
    if (number := next(cursor)) >= HOUSES:
        context.abort(grpc.StatusCode.NOT_FOUND, "no more")
    return met(House(id=number + int(os.environ.get("SHIFT", 0)) * (SHARED / "died").exists(), area=number))


def record(house, _):
    with (SHARED / "recorded").open("a") as file:
        print(house.id, file=file)
    return Empty()


def handler(form, function, request=House):
    return getattr(grpc, f"{form}_rpc_method_handler")(function, request.FromString, lambda it: it.SerializeToString())


RPCS = {
    "predict": handler("unary_unary", predict),
    "quote": handler("unary_unary", lambda house, _: Quote(price=house.area)),
    "range": handler("unary_stream", lambda house, _: (Price(id=met(house).id, price=n) for n in range(house.id % 3))),
    "total": handler("stream_unary", lambda houses, _: Price(price=sum(met(house).area for house in houses))),
    "running": handler("stream_stream", running),
    "next": handler("unary_unary", next_house, Empty),
    "all": handler("unary_stream", lambda *_: (met(House(id=n, area=n)) for n in range(HOUSES)), Empty),
    "record": handler("unary_unary", record),
}
server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler("Estate", RPCS)])
server.add_insecure_port(sys.argv[2])
server.start()
server.wait_for_termination()
