"""Stand-ins for Kafka on loopback: librdkafka's mock cluster, made to refuse, and a server that takes no login."""

import ctypes
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

from confluent_kafka import cimpl

PRODUCE, FETCH, METADATA, OFFSET_COMMIT, OFFSET_FETCH, FIND_COORDINATOR = 0, 1, 3, 8, 9, 10
SASL_HANDSHAKE, API_VERSIONS, INIT_PRODUCER_ID, SASL_AUTHENTICATE = 17, 18, 22, 36


def _call(function, *arguments, gives=ctypes.c_void_p):
    found = getattr(ctypes.CDLL(cimpl.__file__), f"rd_kafka_{function}")
    found.restype = gives
    return found(*arguments)


class MockCluster:
    """confluent-kafka does not expose the mock's controls, but its library does."""

    def __init__(self):
        config = ctypes.c_void_p(_call("conf_new"))
        _call("conf_set", config, b"log_level", b"0", None, 0)
        self._owner = ctypes.c_void_p(_call("new", 0, config, None, 0))
        self._cluster = ctypes.c_void_p(_call("mock_cluster_new", self._owner, 1))
        _call("mock_topic_create", self._cluster, b"events", 1, 1)
        servers = _call("mock_cluster_bootstraps", self._cluster, gives=ctypes.c_char_p).decode()
        self.settings = {"servers": servers, "topic": "events"}

    def answer(self, request, errors):
        """The next requests of this kind get these errors, one each. 0 lets one through."""
        codes = (ctypes.c_int * len(errors))(*errors)
        _call("mock_push_request_errors_array", self._cluster, request, ctypes.c_size_t(len(errors)), codes)

    def forbid_the_topic(self):
        _call("mock_topic_set_error", self._cluster, b"events", cimpl.KafkaError.TOPIC_AUTHORIZATION_FAILED)

    def close(self):
        _call("mock_cluster_destroy", self._cluster)
        _call("destroy", self._owner)


def _text(words):
    return struct.pack(">h", len(words)) + words


class _Doorkeeper(socketserver.StreamRequestHandler):
    KNOWN = [(METADATA, 0, 1), (SASL_HANDSHAKE, 0, 1), (API_VERSIONS, 0, 3), (SASL_AUTHENTICATE, 0, 0)]
    ANSWERS = {
        API_VERSIONS: b"\0\0\5" + b"".join(struct.pack(">hhhx", *each) for each in KNOWN) + bytes(5),
        SASL_HANDSHAKE: struct.pack(">hi", 0, 1) + _text(b"PLAIN"),
        SASL_AUTHENTICATE: struct.pack(">h", 58) + _text(b"Invalid username or password") + bytes(4),
    }

    def handle(self):
        with suppress(OSError, KeyError):  # as Kafka does, it hangs up on any other request
            while size := self.rfile.read(4):
                request = self.rfile.read(int.from_bytes(size))
                answer = request[4:8] + self.ANSWERS[int.from_bytes(request[:2])]
                self.wfile.write(len(answer).to_bytes(4) + answer)


@contextmanager
def refusing_logins(tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Doorkeeper) as server:
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield {"servers": f"127.0.0.1:{server.server_address[1]}", "topic": "events"}
        server.shutdown()
