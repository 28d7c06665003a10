"""A stand-in for a run, and the programs that the tests start as other processes."""

import asyncio
import os
import resource
import sys

from bsp_async import checkpoint
from bsp_async._types.errors import CheckpointError, LeaseLostError
from bsp_async.checkpoint._codec.chain import Appended, Chain, restore
from bsp_async.checkpoint._codec.codec import Codec

codec = Codec()


def open_saver(address, **options):
    kind = "PostgresSaver" if address.startswith("postgresql:") else "SqliteSaver"
    return getattr(checkpoint, kind)(address, **options)


async def read_log(saver, thread="t"):
    return restore(codec, (await saver.load(thread)).chain)[0].values["log"]


async def append(saver, items, thread="t", *, wait=False):
    """One run, which adds each item to the thread's log in a step of its own."""
    lease = await saver.acquire(thread, wait=wait)
    try:
        chain, log = Chain(codec, ""), []
        if stored := await saver.load(thread):
            found, chain = restore(codec, stored.chain)
            log = found.values["log"]
        for item in items:
            log.append(item)
            row = chain.add({"log": log}, {"log": Appended(1)}, {}, settles=True)
            await saver.write(lease, [row])
    finally:
        await saver.release(lease, "done")


async def append_five_at_once(address):
    saver = open_saver(address)  # and never closed
    print("ready")
    input()
    await asyncio.gather(*[append(saver, [os.getpid()], wait=True) for _ in range(5)])


async def count_for_ever(address):
    def numbers():
        for number in range(10**9):
            yield number
            print(number)  # asked for the next, so this one is committed

    await append(open_saver(address), numbers())


async def write_when_told(address):
    saver = open_saver(address, lease_seconds=0.3)
    lease = await saver.acquire("t")
    print("holding")
    input()
    try:
        await saver.write(lease, [Chain(codec, "").add({"log": ["late"]}, {}, {}, settles=True)])
    except LeaseLostError:
        print("refused")
    await saver.release(lease, "failed")


async def fill_the_disk(address):
    saver = open_saver(address)
    await append(saver, ["before"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    runs = [append(saver, [bytes(2**21)]), *[append(saver, [n], f"small{n}") for n in range(3)]]
    error, *others = await asyncio.gather(*runs, return_exceptions=True)
    assert isinstance(error, CheckpointError) and others == [None] * 3, (error, others)
    print(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await append(saver, ["after"])


def use_then_fork(address, first):
    saver = open_saver(address)
    asyncio.run(append(saver, ["parent"]))
    if first == "close":
        saver.close()
    if (child := os.fork()) == 0:
        try:
            asyncio.run(append(saver, ["child"]))
        except CheckpointError as error:
            print(error)
        os._exit(0)
    os.waitpid(child, 0)
    asyncio.run(append(saver, ["parent again"]))


if __name__ == "__main__":
    if work := globals()[sys.argv[1]](*sys.argv[2:]):
        asyncio.run(work)
