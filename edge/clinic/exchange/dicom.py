"""A visit as a DICOM study: an Ophthalmic Photography image for each capture, and the report.

Every UID follows from what its object is of, so sending again can never make a second copy.
"""

import functools
import io
import re
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from eyedge.clinic.exchange.report import report_pdf
from eyedge.clinic.record.captures import ORIGINAL, Capture
from eyedge.clinic.record.patients import Patient
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.visits import Visit
from eyedge.imaging.decode import ImageFile

CLASSES = (uid.OphthalmicPhotography8BitImageStorage, uid.EncapsulatedPDFStorage)
_METHODS = {"JPEG": "ISO_10918_1", "HEIF": "ISO_23008_2", "WEBP": "WEBP"}
_UTC_SYNCHRONIZATION = "1.2.840.10008.15.1.1"
_FRAME_INCREMENT = 0x00181065  # Frame Time Vector
_UNKNOWN_OF_THE_EXPOSURE = (
    "PatientOrientation",
    "PatientEyeMovementCommanded",
    "HorizontalFieldOfView",
    "EmmetropicMagnification",
    "IntraOcularPressure",
    "PupilDilated",
    "DetectorType",
    "RefractiveStateSequence",
    "IlluminationTypeCodeSequence",
    "LightPathFilterTypeStackCodeSequence",
    "ImagePathFilterTypeStackCodeSequence",
    "LensesCodeSequence",
    "AcquisitionContextSequence",
)


def study_uid(visit: Visit) -> str:
    """A visit that moves to another patient or ID is a new study, never a mixed one."""
    return _uid(visit, "study")


def objects(store: Store, visit: Visit) -> dict[str, Callable[[], Dataset]]:
    """What makes each object, by its instance UID. An image is large, so each is made when used."""
    if visit.state != "finished":
        return {}
    makers: dict[str, Callable[[], Dataset]] = {}
    for capture in visit.captures:
        if capture.result.quality.shows_retina:
            instance = _uid(visit, capture.uid, capture.eye)
            makers[instance] = functools.partial(_image, store, visit, capture, instance)
    instance = _uid(visit, "report", visit.revision)
    return makers | {instance: functools.partial(_report, store, visit, instance)}


def encoded(dataset: Dataset) -> bytes:
    """As a DICOM file."""
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def _image(store: Store, visit: Visit, capture: Capture, instance: str) -> Dataset:
    dataset = _common(visit, CLASSES[0], instance, capture.taken_at)
    original = ImageFile(Path(ORIGINAL), store.image(capture.files[ORIGINAL]))
    _fill(
        dataset,
        dict.fromkeys(_UNKNOWN_OF_THE_EXPOSURE)
        | {
            "Modality": "OP",
            "SeriesInstanceUID": _uid(visit, "photographs"),
            "SeriesNumber": 1,
            "InstanceNumber": capture.id,
            "ImageType": ["ORIGINAL", "PRIMARY", "", "COLOR"],
            "ImageLaterality": "R" if capture.eye == "right" else "L",
            "AnatomicRegionSequence": [_code("5665001", "SCT", "Retina")],
            "AcquisitionDeviceTypeCodeSequence": [_code("409898007", "SCT", "Fundus Camera")],
            "SynchronizationFrameOfReferenceUID": _UTC_SYNCHRONIZATION,
            "SynchronizationTrigger": "NO TRIGGER",
            "AcquisitionTimeSynchronized": "N",
            # A camera may write the patient's name on the picture, and nothing here can tell.
            "BurnedInAnnotation": "YES",
            "LossyImageCompression": "00",
        },
    )
    if original.is_plain_jpeg:  # a twentieth of the size, and the camera's own bytes
        dataset.set_pixel_data(np.zeros((1, 1, 3), np.uint8), "RGB", 8, generate_instance_uid=False)
        dataset.Rows, dataset.Columns = original.height, original.width
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        dataset.PixelData = encapsulate([original.data])
        dataset["PixelData"].is_undefined_length = True
    else:
        pixels = np.ascontiguousarray(original.decode(reduction=1))
        dataset.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
    _fill(dataset, {"NumberOfFrames": 1, "FrameIncrementPointer": _FRAME_INCREMENT})
    dataset.FrameTimeVector = [0]
    if original.is_lossy:
        dataset.LossyImageCompression = "01"
        ratio = 3 * original.width * original.height / len(original.data)
        dataset.LossyImageCompressionRatio = f"{ratio:.1f}"
        dataset.LossyImageCompressionMethod = _METHODS.get(original.format, "UNKNOWN")
    return dataset


def _report(store: Store, visit: Visit, instance: str) -> Dataset:
    dataset = _common(
        visit, CLASSES[1], instance, visit.review.at if visit.review else visit.opened_at
    )
    document = report_pdf(store, visit)
    _fill(
        dataset,
        {
            "Modality": "DOC",
            "SeriesInstanceUID": _uid(visit, "reports"),
            "SeriesNumber": 2,
            "InstanceNumber": visit.revision,
            "ConversionType": "WSD",
            "BurnedInAnnotation": "YES",
            "DocumentTitle": f"Eye screening report, revision {visit.revision}",
            "ConceptNameCodeSequence": [],
            "VerificationFlag": "VERIFIED" if visit.review else "UNVERIFIED",
            "MIMETypeOfEncapsulatedDocument": "application/pdf",
            "EncapsulatedDocument": document + bytes(len(document) % 2),
            "EncapsulatedDocumentLength": len(document),
        },
    )
    return dataset


def _common(visit: Visit, kind: str, instance: str, made: datetime) -> Dataset:
    patient, opened = visit.patient, visit.opened_at
    made = made.astimezone(opened.tzinfo or timezone.utc)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    _fill(
        dataset,
        {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": kind,
            "SOPInstanceUID": instance,
            "TimezoneOffsetFromUTC": f"{opened:%z}",
            "PatientName": _person(patient),
            "PatientID": patient.identifier,
            "PatientBirthDate": f"{patient.birth_date:%Y%m%d}" if patient.birth_date else "",
            "PatientSex": (patient.sex or "")[:1].upper(),
            "StudyInstanceUID": study_uid(visit),
            "StudyDate": f"{opened:%Y%m%d}",
            "StudyTime": f"{opened:%H%M%S}",
            "StudyID": str(visit.id),
            "StudyDescription": "Eye screening",
            "AccessionNumber": "",
            "ReferringPhysicianName": "",
            "Manufacturer": "eyedge",
            "SoftwareVersions": version("eyedge"),
            "ContentDate": f"{made:%Y%m%d}",
            "ContentTime": f"{made:%H%M%S}",
            "AcquisitionDateTime": f"{made:%Y%m%d%H%M%S}",
        },
    )
    return dataset


def _fill(dataset: Dataset, values: Mapping[str, object]) -> None:
    for keyword, value in values.items():
        setattr(dataset, keyword, value)


def _person(patient: Patient) -> str:
    """Without DICOM's own delimiters, and within its 64 bytes."""
    parts = (re.sub(r"[\^=\\]", " ", part) for part in (patient.family_name, patient.given_name))
    return "^".join(parts).encode()[:64].decode(errors="ignore")


def _code(value: str, scheme: str, meaning: str) -> Dataset:
    code = Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, scheme, meaning
    return code


def _uid(visit: Visit, *about: object) -> str:
    name = "/".join(map(str, (visit.patient.uid, visit.patient.identifier, *about)))
    return f"2.25.{uuid.uuid5(visit.uid, name).int}"
