"""The servers that an administrator has configured, and how to send to each kind."""

import logging
import secrets
import ssl
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Literal

import httpx
from pydantic import Field, HttpUrl, TypeAdapter
from pydicom import Dataset, uid
from pynetdicom import AE

from eyedge.clinic.exchange import dicom
from eyedge.clinic.record.database import Change, Reading
from eyedge.clinic.record.fields import Given, Name

for _library in ("pynetdicom", "pydicom"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)  # their messages quote datasets

Objects = Mapping[str, Callable[[], Dataset]]
_Title = Annotated[str, Field(pattern=r"^[!-\[\]-~][ -\[\]-~]{0,15}$")]
_TIMEOUT = 30
_STORED_INSTANCES = "00081199"


class UndeliveredError(Exception):
    """The server could not be reached, or did not take what it was sent."""


class CStore(Given):
    kind: Literal["cstore"]
    name: Name
    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,253}$")]
    port: Annotated[int, Field(ge=1, le=65535)]
    called_title: _Title
    calling_title: _Title = "EYEDGE"

    def store(self, objects: Objects) -> Iterator[str]:
        """Yield each instance's UID once the server has it."""
        entity = AE(self.calling_title)
        entity.connection_timeout = entity.acse_timeout = entity.dimse_timeout = _TIMEOUT
        for kind in dicom.CLASSES:
            entity.add_requested_context(
                kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
            )
        entity.add_requested_context(dicom.CLASSES[0], uid.JPEGBaseline8Bit)
        association = entity.associate(self.host, self.port, ae_title=self.called_title)
        if not association.is_established:
            cause = "rejected the association" if association.is_rejected else "does not answer"
            raise UndeliveredError(f"{self.host}:{self.port} {cause}")
        try:
            for instance, make in objects.items():
                dataset = make()
                accepted = {
                    context.transfer_syntax[0].is_compressed
                    for context in association.accepted_contexts
                    if context.abstract_syntax == dataset.SOPClassUID
                }
                if dataset.file_meta.TransferSyntaxUID.is_compressed and True not in accepted:
                    dataset.decompress(decoding_plugin="pillow", generate_instance_uid=False)
                if dataset.file_meta.TransferSyntaxUID.is_compressed not in accepted:
                    raise UndeliveredError(f"It does not accept {dataset.SOPClassUID.name}")
                status = association.send_c_store(dataset).get("Status")
                if status is None:
                    raise UndeliveredError("The connection was lost")
                if status and status >> 12 != 0xB:  # 0xB000 and up are warnings
                    raise UndeliveredError(f"It answered with the status {status:#06x}")
                yield instance
        finally:
            association.release()


class _Http(Given):
    """`authorization` is that header's value. It is stored, and never shown again."""

    name: Name
    url: HttpUrl
    authorization: Annotated[str, Field(pattern=r"^[ -~]*$", max_length=4096)] = ""

    def post(self, path: str, body: bytes, content_type: str, accept: str) -> dict[str, object]:
        headers = {"Content-Type": content_type, "Accept": accept}
        if self.authorization:
            headers["Authorization"] = self.authorization
        url = httpx.URL(str(self.url))
        # No proxy and no redirect: only the address that was configured is ever contacted.
        trusted = ssl.create_default_context()
        try:
            with httpx.Client(trust_env=False, timeout=_TIMEOUT, verify=trusted) as client:
                address = url.copy_with(path=url.path.rstrip("/") + path or "/")
                response = client.post(address, content=body, headers=headers)
        except httpx.HTTPError as error:
            raise UndeliveredError(f"{url.host}: {error or type(error).__name__}") from error
        if not response.is_success:
            raise UndeliveredError(f"It answered {response.status_code} {response.reason_phrase}")
        try:
            return dict(response.json())
        except (ValueError, TypeError):  # as a network's sign-in page would
            raise UndeliveredError("Its answer was not JSON") from None


class DicomWeb(_Http):
    kind: Literal["dicomweb"]

    def store(self, objects: Objects) -> Iterator[str]:
        """Yield each instance's UID once the server has it."""
        for instance, make in objects.items():
            edge = secrets.token_hex(16)
            head, tail = (
                f"--{edge}\r\nContent-Type: application/dicom\r\n\r\n",
                f"\r\n--{edge}--\r\n",
            )
            body = b"".join((head.encode(), dicom.encoded(make()), tail.encode()))
            form = f'multipart/related; type="application/dicom"; boundary={edge}'
            answer = self.post("/studies", body, form, "application/dicom+json")
            if instance not in str(answer.get(_STORED_INSTANCES)):
                raise UndeliveredError("It did not list the instance as stored")
            yield instance


class Fhir(_Http):
    kind: Literal["fhir"]
    identifier_system: Annotated[str, Field(pattern=r"^[!-~]{1,255}$")] | None = None

    def apply(self, bundle: bytes) -> None:
        answer = self.post("", bundle, "application/fhir+json", "application/fhir+json")
        if answer.get("type") != "transaction-response":
            raise UndeliveredError("Its answer was not a transaction response")


Destination = Annotated[CStore | DicomWeb | Fhir, Field(discriminator="kind")]
_DESTINATION: TypeAdapter[Destination] = TypeAdapter(Destination)


def configured(reading: Reading) -> dict[int, Destination]:
    rows = reading.rows("SELECT * FROM destinations ORDER BY id")
    return {row["id"]: _DESTINATION.validate_json(row["definition"]) for row in rows}


def add(change: Change, destination: Destination) -> int:
    """Visits that are finished or revised from now on are sent to it."""
    number = change.insert("destinations", definition=destination.model_dump_json())
    change.audit("destination.added", destination=number, kind=destination.kind)
    return number


def replace(change: Change, number: int, destination: Destination) -> None:
    """Change an address or a password, keeping what is waiting."""
    change.row("SELECT id FROM destinations WHERE id = ?", number)
    change.update("destinations", number, definition=destination.model_dump_json())
    change.audit("destination.changed", destination=number, kind=destination.kind)


def remove(change: Change, number: int) -> None:
    """Whatever was waiting for it is not sent."""
    change.row("SELECT id FROM destinations WHERE id = ?", number)
    change.run("DELETE FROM destinations WHERE id = ?", number)
    change.audit("destination.removed", destination=number)


def queue_backlog(change: Change, number: int) -> None:
    """Queue every finished visit that has never been queued for it."""
    change.row("SELECT id FROM destinations WHERE id = ?", number)
    change.run(
        "INSERT OR IGNORE INTO outbox (destination_id, visit_id, revision)"
        " SELECT ?, id, revision FROM visits WHERE state = 'finished'",
        number,
    )
    change.audit("destination.backlog_queued", destination=number)
