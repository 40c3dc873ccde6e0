"""A loopback relay to a test server, which cuts connections."""

import random
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def cutting(port):
    """Yields the relay. With a `chance` above 0, it cuts at random, and most often at COMMIT."""
    dice = random.Random(1)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                other = {self.request: server, server: self.request}
                for end in other:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while ready := select.select(other, [], [], 60)[0]:
                    data = ready[0].recv(65536)
                    cut = dice.random() < relay.chance * (10 if b"COMMIT" in data[:12] else 1)
                    if not cut or dice.random() < 0.5:
                        other[ready[0]].sendall(data)
                    if cut or not data:
                        return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        relay.chance, relay.port = 0, relay.server_address[1]
        threading.Thread(target=relay.serve_forever, args=[0.05]).start()
        try:
            yield relay
        finally:
            relay.shutdown()
