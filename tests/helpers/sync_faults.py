"""Faults of a network, for a client of a local server: a slow line, a silent server, a cut body, a lost answer."""

import socket
import threading
import time
from contextlib import ExitStack, suppress


class Wire(ExitStack):
    """Passes connections on to a local port. Its attributes can be changed at any time."""

    def __init__(self, upstream=None):
        """Without a port it is a server that takes connections and never says a word."""
        super().__init__()
        self.upload_rate = None
        """Bytes a second, from each client."""
        self.silent = upstream is None
        self.unanswered = threading.Event()
        """Set when a client has said something while the wire is silent."""
        self.cuts = []
        """For each number in turn, a connection is closed once the server has sent so many more bytes."""
        self._upstream = upstream
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        # What the kernel holds for us has moved in the client's eyes, so it must be little.
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self.enter_context(self._listener.accept()[0]):
                far = self._upstream and self.enter_context(
                    socket.create_connection(("127.0.0.1", self._upstream))
                )
                for copy in (self._upload, self._download) if far else (self._upload,):
                    threading.Thread(target=copy, args=[near, far], daemon=True).start()

    def _upload(self, near, far):
        with suppress(OSError):
            while chunk := near.recv(2**16):
                if self.silent:
                    self.unanswered.set()
                    return
                far.sendall(chunk)
                if self.upload_rate:
                    time.sleep(len(chunk) / self.upload_rate)
            far.shutdown(socket.SHUT_RDWR)

    def _download(self, near, far):
        with suppress(OSError):
            while chunk := far.recv(2**16):
                if self.cuts and len(chunk) > self.cuts[0]:
                    near.sendall(chunk[: self.cuts.pop(0)])
                    break
                if self.cuts:
                    self.cuts[0] -= len(chunk)
                near.sendall(chunk)
            if not self.silent:
                near.shutdown(socket.SHUT_RDWR)
