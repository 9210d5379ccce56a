"""The container health check. gRPC accepts connections outside Python, so this stays green while a brick is busy."""

import os
import socket

if __name__ == "__main__":
    port = int(os.environ.get("COMPOSER_LISTEN", ":8061").rpartition(":")[2])
    socket.create_connection(("localhost", port), timeout=5).close()
