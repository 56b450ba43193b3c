"""Listen for the browser, and keep systemd's watchdog fed."""

import asyncio
import gc
import ipaddress
import os
import signal
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import uvicorn
from cryptography import x509
from fastapi import FastAPI

from eyedge.clinic.service import Clinic
from eyedge.clinic.web.app import LOOPBACK
from eyedge.clinic.web.rendering import compile_templates
from eyedge.errors import EyedgeError


class Tls(NamedTuple):
    certificate: Path
    key: Path

    def names(self) -> list[str]:
        """The host names and addresses that the certificate is for."""
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key)
            extensions = x509.load_pem_x509_certificate(self.certificate.read_bytes()).extensions
            names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (OSError, ValueError, x509.ExtensionNotFound) as error:
            raise EyedgeError(
                f"{self.certificate} and {self.key} cannot be used: {error}"
            ) from error
        found = (
            *names.get_values_for_type(x509.DNSName),
            *names.get_values_for_type(x509.IPAddress),
        )
        return [str(name).lower() for name in found]


class Listener:
    """A bound socket, and the `hosts` by which it may be reached."""

    def __init__(self, host: str, port: int, tls: Tls | None) -> None:
        try:
            address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        except ValueError:
            raise EyedgeError(f"--host {host}: is not an IP address") from None
        if not address.is_loopback and tls is None:
            raise EyedgeError(f"--host {host}: serving a network needs --tls-cert and --tls-key")
        self._tls, self.hosts = tls, {*LOOPBACK, str(address), *(tls.names() if tls else ())}
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        try:
            self.socket = socket.create_server((str(address), port), family=family)
        except OSError as error:
            raise EyedgeError(f"port {port} of {host}: {os.strerror(error.errno or 0)}") from error
        # Accepted sockets inherit it. Without it a small answer can wait 40 ms for an ACK.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = "localhost" if address.is_unspecified else str(address)
        name = f"[{name}]" if ":" in name else name
        self.url = f"http{'s' * bool(tls)}://{name}:{self.socket.getsockname()[1]}/"

    def serve(self, app: FastAPI, clinic: Clinic, ready: Callable[[], None]) -> None:
        """Until SIGINT or SIGTERM."""
        server = uvicorn.Server(
            uvicorn.Config(
                app,
                access_log=False,  # an address may hold a name that was searched for
                log_config=None,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=10,
                ssl_certfile=self._tls and str(self._tls.certificate),
                ssl_keyfile=self._tls and str(self._tls.key),
            )
        )

        async def run() -> None:
            feeding = asyncio.create_task(_feed_watchdog(server, clinic, ready))
            await server.serve([self.socket])
            feeding.cancel()

        # uvicorn raises the signal again once it has stopped, and clean-up must still run.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        compile_templates()
        gc.freeze()  # the collector would otherwise stall a request to scan every library
        asyncio.run(run())


async def _feed_watchdog(server: uvicorn.Server, clinic: Clinic, ready: Callable[[], None]) -> None:
    while not server.started:
        await asyncio.sleep(0.01)
    ready()
    _notify("READY=1")
    while interval := int(os.environ.get("WATCHDOG_USEC", 0)) / 3e6:
        if await asyncio.to_thread(clinic.is_healthy):
            _notify("WATCHDOG=1")
        await asyncio.sleep(interval)


def _notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
