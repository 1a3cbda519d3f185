"""A loopback HTTP proxy in front of a test's own server, to cut the line or play a provider's limits."""

import http.client
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, target):
        self.target = urlsplit(target).netloc
        self.url = None
        self.down = False
        self.intercept = lambda method, path, body: None
        """May return a status and a body, to answer in the server's place."""

    def on_rpc(self, answer):
        """`answer(method, params)` may return a JSON-RPC result or error, as a dict, or an HTTP status."""

        def intercept(method, path, body):
            request = json.loads(body)
            reply = answer(request["method"], request["params"])
            if isinstance(reply, dict):
                return 200, json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
            return reply and (reply, b"")

        self.intercept = intercept


@contextmanager
def proxy(target):
    state = Proxy(target)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        upstream = None

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if state.down:
                self.close_connection = True
                return
            if reply := state.intercept(self.command, self.path, body):
                status, content, headers = *reply, []
            else:
                self.upstream = self.upstream or http.client.HTTPConnection(state.target, timeout=60)
                self.upstream.request(self.command, self.path, body, dict(self.headers))
                answer = self.upstream.getresponse()
                status, content, headers = answer.status, answer.read(), answer.getheaders()
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_PUT = do_POST = relay  # noqa: N815

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # Tests kill clients in mid-request.
    state.url = f"http://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield state
    finally:
        state.down = True
        server.shutdown()
        server.server_close()
