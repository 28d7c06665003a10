"""Stands between a saver and the test server, and does to changes what a bad network would."""

import asyncio
from contextlib import asynccontextmanager, suppress

COMMITTED = b"Z\0\0\0\5I"  # ReadyForQuery, outside a transaction
KINDS = "Claim Write Release Replace Cancel Add Take End Expire"
CHANGE = [f'[["{kind}"'.encode() for kind in KINDS.split()]


class Relay:
    """`faults` has one entry for each change to come, renewals aside.

    "hang up" and "go silent" lose the answer. "hold" hangs up at once, and keeps the request for
    `deliver`.
    """

    def __init__(self, port):
        self.port, self.faults, self.links, self.held = port, [], [], []
        self.changes = 0

    async def serve(self, client, to_client):
        link = Link(self, to_client)
        self.links.append(link)
        try:
            server, link.to_server = await asyncio.open_connection("127.0.0.1", self.port)
        except OSError:
            return to_client.close()
        await asyncio.gather(link.carry(client, link.ask), link.carry(server, link.answer))

    def silence(self):
        """As after a failover: the open connections swallow everything, and new ones work."""
        for link in self.links:
            link.is_silent = True

    async def deliver(self):
        """Send what was held, and wait until the server has dealt with it."""
        while self.held:
            link, request = self.held.pop(0)
            link.to_server.write(request)
            await link.is_answered.wait()
            link.to_server.close()


class Link:
    def __init__(self, relay, to_client):
        self.relay, self.to_client, self.task = relay, to_client, asyncio.current_task()
        self.fault, self.is_silent, self.is_answered = None, False, asyncio.Event()

    async def carry(self, source, pass_on):
        with suppress(OSError):
            while data := await source.read(2**20):
                if not self.is_silent:
                    pass_on(data)
        self.to_client.close()
        if self.fault != "hold":
            self.to_server.close()

    def ask(self, data):
        if any(start in data for start in CHANGE):
            self.relay.changes += 1
            self.fault = self.relay.faults.pop(0) if self.relay.faults else None
        if self.fault == "hold":
            self.relay.held.append((self, data))
            self.to_client.close()
        else:
            self.to_server.write(data)

    def answer(self, data):
        if self.fault is None:
            self.to_client.write(data)
        elif data.endswith(COMMITTED):
            self.is_answered.set()
            if self.fault == "hang up":
                self.to_client.close()


@asynccontextmanager
async def relayed(server, dsn):
    relay = Relay(server.port)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        try:
            yield relay, dsn.replace(f":{server.port}/", f":{port}/")
        finally:
            for link in relay.links:
                link.to_client.close()
                link.to_server.close()
            await asyncio.gather(*[link.task for link in relay.links])
