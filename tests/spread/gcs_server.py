"""gcp-storage-emulator on loopback, with a thread for each connection, as a real store has."""

import functools
import itertools
import socketserver
import sys
import threading

from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage


class Server(socketserver.ThreadingTCPServer):
    request_queue_size, daemon_threads = 128, True

    def handle_error(self, *_):
        """A client may hang up."""


class Handler(RequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        """Of an object called `flaky`, every third download fails, in a way that Google's client does not retry."""
        if "/flaky?" in self.path and "alt=media" in self.path and next(downloads) % 3 == 0:
            self.send_error(409)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


storage, downloads = Storage(use_memory_fs=True), itertools.count()
create_bucket("bucket", storage)
server = Server(("127.0.0.1", 0), functools.partial(Handler, storage))
print(server.server_address[1], flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()  # it ends with the process that started it
