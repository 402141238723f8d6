"""A link on loopback that a test can hold up or cut."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to `target` and back. `drops(total)` says whether a connection ends there."""

    daemon_threads = True

    def __init__(self, target: int):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._target = self.server_address[1], target
        self.passed, self.drops = 0, lambda total: False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def finish_request(self, request, client_address):
        with socket.create_connection(("127.0.0.1", self._target)) as target:
            back = threading.Thread(target=self._pump, args=(target, request), daemon=True)
            back.start()
            self._pump(request, target)
            back.join()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while (piece := source.recv(1 << 16)) and not self.drops(self.passed):
                self.passed += len(piece)
                sink.sendall(piece)
        for each in source, sink:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
