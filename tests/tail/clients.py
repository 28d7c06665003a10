"""Real clients, and mocks on 127.0.0.1 that fail them as each request asks."""

import json
import os
import socket
import struct
import threading
import urllib.request
from base64 import urlsafe_b64decode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from zlib import crc32

MESSAGES = [{"role": "user", "content": "hello"}]
_NO_LOOKUPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.wfile.write(urlsafe_b64decode(self.path.split("/")[1].removeprefix("_")))
        if "stall" in self.path.split("/"):
            self.server.stopping.wait()

    do_POST = do_GET


class Mock:
    """Each method gives a URL, which holds the bytes that it is answered with."""

    def __init__(self, port, deaf_port):
        self._base = f"http://127.0.0.1:{port}"
        self.refused = f"http://127.0.0.1:{deaf_port}"
        self.hang_up = self._url(b"")

    def _url(self, data):
        return f"{self._base}/_{urlsafe_b64encode(data).decode()}"

    def reply(self, status, body=b"{}", headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (usual | dict(headers)).items())
        return self._url(f"HTTP/1.1 {status} X\r\nConnection: close\r\n{lines}\r\n".encode() + body)

    def cut_short(self, status=200):
        return self.reply(status, b": a", {"Content-Length": 100})

    def stream_cut_short(self):
        return self._url(b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n: a\r\n")

    def event(self, error):
        """A good response, with an error in its stream."""
        data = f"event: error\ndata: {json.dumps({'type': 'error', 'error': error})}\n\n"
        return self.reply(200, data.encode(), {"Content-Type": "text/event-stream"})

    def aws_error(self, status, code):
        return self.reply(status, headers={"x-amzn-ErrorType": code})

    def aws_event(self, code):
        headers = b"".join(
            bytes([len(name)]) + name + struct.pack("!BH", 7, len(value)) + value
            for name, value in [(b":message-type", b"exception"), (b":exception-type", code)]
        )
        frame = struct.pack("!II", len(headers) + 18, len(headers))
        frame += struct.pack("!I", crc32(frame)) + headers + b"{}"
        return self.reply(200, frame + struct.pack("!I", crc32(frame)))


@contextmanager
def http_mock():
    with (
        patch.dict(os.environ, no_proxy="*", NO_PROXY="*"),
        ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        server.stopping = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Mock(server.server_port, deaf.getsockname()[1])
        finally:
            server.stopping.set()
            server.shutdown()


def with_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()


def with_httpx(url):
    import httpx

    httpx.get(url, trust_env=False, verify=False).raise_for_status()


def with_requests(url):
    import requests

    requests.get(url).raise_for_status()


def with_requests_streaming(url):
    import requests

    requests.get(url, stream=True).raise_for_status()


def with_requests_retrying(url):
    import requests

    retries = requests.adapters.Retry(1, status_forcelist=[503])
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.get(url)


async def with_aiohttp(url, **options):
    import aiohttp

    async with aiohttp.ClientSession() as session, session.get(url, **options) as response:
        response.raise_for_status()
        await response.read()


def _model_client(kind, url):
    import httpx2

    http = httpx2.Client(trust_env=False, verify=False)
    return kind(api_key="fake", base_url=url, max_retries=0, http_client=http)


def with_openai(url):
    import openai

    with _model_client(openai.OpenAI, url) as client:
        list(client.chat.completions.create(model="m", messages=MESSAGES, stream=True))


def with_anthropic(url):
    import anthropic

    with _model_client(anthropic.Anthropic, url) as client:
        list(client.messages.create(model="m", max_tokens=1, messages=MESSAGES, stream=True))


@cache
def _aws_session():
    import botocore.session

    return botocore.session.get_session()


def with_botocore(url):
    from botocore.config import Config

    with patch.dict(os.environ, _NO_LOOKUPS):
        client = _aws_session().create_client(
            "bedrock-runtime",
            "us-east-1",
            endpoint_url=url,
            aws_access_key_id="fake",
            aws_secret_access_key="fake",
            config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy", proxies={}),
        )
        list(client.converse_stream(modelId="m", messages=[])["stream"])


_DIRECT = [("grpc.enable_http_proxy", 0)]


@contextmanager
def grpc_mock():
    """The address of a server that fails each call with the status that it names."""
    import grpc

    def fail(name, context):
        context.set_trailing_metadata([("why", "asked")])
        context.abort(grpc.StatusCode[name.decode()], "as asked")

    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(fail),
        "Stream": grpc.unary_stream_rpc_method_handler(fail),
    }
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler("Mock", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"ipv4:127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


def with_grpc(address, status):
    import grpc

    with grpc.insecure_channel(address, _DIRECT) as channel:
        channel.unary_unary("/Mock/Unary")(status.encode())


def with_grpc_stream(address, status):
    import grpc

    with grpc.insecure_channel(address, _DIRECT) as channel:
        list(channel.unary_stream("/Mock/Stream")(status.encode()))


async def with_grpc_aio(address, status):
    import grpc

    async with grpc.aio.insecure_channel(address, _DIRECT) as channel:
        await channel.unary_unary("/Mock/Unary")(status.encode())
