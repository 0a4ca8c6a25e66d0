"""Mocks of both ends of the control channel."""

import contextlib
import hashlib
import hmac
import socket
import ssl
import struct
import threading

from nodes import KEY


def text(value):
    """A string, as in base/wire.h. A whole message is framed in the same way."""
    return struct.pack("<Q", len(value)) + value


def take_text(message, offset):
    (size,) = struct.unpack_from("<Q", message, offset)
    return message[offset + 8 : offset + 8 + size], offset + 8 + size


def tls_context(*, server, key=KEY):
    secret = hmac.digest(key.encode(), b"yoke control channel\0", hashlib.sha256)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    if server:
        context.num_tickets = 0
        context.set_psk_server_callback(lambda _: secret)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_psk_client_callback(lambda _: ("yoke", secret))
    return context


def receive(connection):
    """The next message, or None at the end."""

    def read(size):
        data = b""
        while len(data) < size and (more := connection.recv(size - len(data))):
            data += more
        return data

    header = read(8)
    return read(struct.unpack("<Q", header)[0]) if len(header) == 8 else None


@contextlib.contextmanager
def mock_server(serve):
    """Gives an address on the loopback, each connection to which is given to `serve`, one after another."""

    def accept():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection, contextlib.suppress(OSError):
                    serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
