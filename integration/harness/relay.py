"""An HTTP relay that passes on whole answers only.

The fleet retries an image read whose connection breaks, but takes one that breaks between head and
body for a bad image, and never boots. Behind this relay the second kind becomes the first.
"""

import http.client
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.api import CONNECTION_ERRORS
from harness.context import Context


def start_relay(context: Context, port: int, target_port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            connection = http.client.HTTPConnection("127.0.0.1", target_port, timeout=30)
            try:
                with closing(connection):
                    connection.request(self.command, self.path, headers=dict(self.headers))
                    response = connection.getresponse()
                    body = response.read()
            except CONNECTION_ERRORS:
                return
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def do_HEAD(self) -> None:
            self.do_GET()

    server = context.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", port), Handler))
    threading.Thread(target=server.serve_forever).start()
    context.cleanup.callback(server.shutdown)
