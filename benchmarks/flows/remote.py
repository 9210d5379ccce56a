"""A remote model: 200 ms, and one call in fifty takes 2 s."""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def seconds(number):
    return 2 if number % 50 == 7 else 0.2


async def ask(row):
    await asyncio.sleep(seconds(row["n"]))
    return {"n": row["n"] * 2}


def ask_blocking(row):
    time.sleep(seconds(row["n"]))
    return {"n": row["n"] * 2}


async def ask_all_at_once(row):
    started = time.time()
    await asyncio.sleep(5)
    return {"started": started}


def stamp(row):
    return {"started": time.time()}


def ticking(adapter):
    adapter.emit_new_packet({"at": time.time(), "slow": not sent})
    sent.append(1)


sent, TRANSIENT = [], ["sent"]


def sometimes_a_minute(row):
    time.sleep(60 if row["slow"] else 0.01)
    return row


async def bare_asyncio(count, in_flight):
    slots = asyncio.Semaphore(in_flight)

    async def limited(number):
        async with slots:
            return await ask({"n": number})

    return await asyncio.gather(*map(limited, range(count)))


if __name__ == "__main__":
    form, count, in_flight = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    if form == "ask":
        results = asyncio.run(bare_asyncio(count, in_flight))
    else:
        results = list(ThreadPoolExecutor(in_flight).map(ask_blocking, ({"n": n} for n in range(count))))
    assert [row["n"] for row in results] == list(range(0, 2 * count, 2))
