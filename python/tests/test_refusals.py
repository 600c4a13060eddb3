from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import warmstart


@pytest.mark.parametrize(("status", "code"), [(401, "unauthorized"), (403, "unauthorized"), (404, "unavailable")])
def test_a_proxys_own_refusal_has_the_code_that_the_typescript_client_gives(status, code):
    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(warmstart.WarmstartError) as refusal:
            warmstart.resolve("chat", url=f"http://127.0.0.1:{server.server_port}", key="key")
    assert refusal.value.code == code
