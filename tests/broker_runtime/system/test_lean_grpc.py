import subprocess
import sys

BRICK = """
import sys
from broker_runtime.system import lean_grpc
import grpc

async def call_itself():
    server = grpc.aio.server()
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        await channel.channel_ready()
    await server.stop(0)
    return "connected"

print("asyncio" in sys.modules)
import asyncio
print(asyncio.run(call_itself()), type(asyncio).__name__)
"""


def test_asyncio_is_left_unloaded_and_a_brick_may_still_use_grpc_with_it():
    assert subprocess.check_output([sys.executable, "-c", BRICK], text=True).split() == ["False", "connected", "module"]
