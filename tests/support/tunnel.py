"""A way to one port on loopback: as a plain path that can freeze, or as an HTTP proxy."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class _Carrier(BaseRequestHandler):
    def handle(self):
        tunnel, near = self.server, self.request
        era = tunnel.era
        with suppress(OSError), socket.create_connection(("127.0.0.1", tunnel.target)) as far:
            if tunnel.is_proxy:
                with near.makefile("rb") as file:
                    tunnel.heads.append(b"".join(iter(file.readline, b"\r\n")).decode())
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                ready = select.select([near, far], [], [])[0][0]
                if tunnel.is_frozen or tunnel.era != era:
                    tunnel.closed.wait()
                if tunnel.closed.is_set() or not (data := ready.recv(1 << 16)):
                    return
                (far if ready is near else near).sendall(data)


class Tunnel(ThreadingTCPServer):
    """As a proxy it leads to `target` whatever it is asked for, and keeps the requests' `heads`."""

    daemon_threads = True

    def __init__(self, target, *, is_proxy=False):
        super().__init__(("127.0.0.1", 0), _Carrier)
        self.target, self.is_proxy, self.heads = target, is_proxy, []
        self.is_frozen, self.era, self.closed = False, 0, threading.Event()
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def forget_connections(self):
        """Those that are open carry nothing more and never close, as after a NAT's restart."""
        self.era += 1

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()
