"""A tracking server on loopback, and a proxy that injects faults into its traffic."""

import http.client
import os
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.tracking.mlflow_export.helpers import find_free_port, is_responding, run_server


@contextmanager
def run_tracking_server(directory, backend_uri, artifacts_uri, *options, environment=()):
    """Yield the port of an `mlflow server` that proxies its artifact store."""
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1", *options]
    command += ["--backend-store-uri", backend_uri, "--artifacts-destination", artifacts_uri]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **dict(environment)}
    with (
        (directory / "server.log").open("w") as log,
        run_server(
            command,
            lambda: is_responding(f"http://127.0.0.1:{port}/health"),
            cwd=directory,
            env=variables,
            stderr=log,
        ),
    ):
        yield port


@contextmanager
def run_proxy(target_port, handle_request, port=0):
    """Yield the proxy's port.

    `handle_request(path, body, forward)` returns a status to respond with, or None for the server's response.
    The request reaches the server only if it calls `forward()`.
    """

    class Handler(BaseHTTPRequestHandler):
        def handle_method(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            responses = []

            def forward():
                with closing(http.client.HTTPConnection("127.0.0.1", target_port)) as connection:
                    connection.request(self.command, self.path, body, dict(self.headers))
                    response = connection.getresponse()
                    responses.append((response.status, response.read()))

            injected_status = handle_request(self.path, body, forward)
            status, content = (injected_status, b"injected") if injected_status else responses[0]
            with suppress(ConnectionError):  # the client has timed out
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_method

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def forward_request(_path, _body, forward):
    forward()
