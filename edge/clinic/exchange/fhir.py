"""A visit as a FHIR R4 transaction. A repeat changes nothing, and a revision replaces it."""

import base64
import uuid
from typing import Any
from urllib.parse import quote

from eyedge.clinic.exchange.report import report_pdf
from eyedge.clinic.record.fields import EYES, Eye
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.visits import Visit
from eyedge.clinic.words import NOTICE, name_in

Json = dict[str, Any]

# LOINC 105914-6 is defined for FDA-cleared software, and its answers state an ETDRS level.
CODES = "urn:uuid:6f0d7c0e-3b1a-4c58-9d52-7e3e1f2a9b64"
_BODY_SITES = {"right": "18944008", "left": "8966001"}
_INTERPRETATION = "http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation"


def bundle(store: Store, visit: Visit, identifier_system: str | None = None) -> Json:
    """`identifier_system` names the hospital's patient IDs, so that its own patient is matched."""
    patient = _patient(visit, identifier_system)
    status = "final" if visit.review else "preliminary"
    shared = {
        "status": "entered-in-error" if visit.state == "cancelled" else status,
        "subject": {"reference": patient["fullUrl"]},
        "effectiveDateTime": visit.opened_at.isoformat(),
    }
    eyes = [_put(visit, eye, shared | _observation(visit, eye)) for eye in EYES]
    report: Json = shared | {
        "resourceType": "DiagnosticReport",
        "code": _concept("eye-screening", "Eye screening from fundus photographs"),
        "result": [{"reference": entry["fullUrl"]} for entry in eyes],
        "conclusion": _conclusion(visit),
        "conclusionCode": [_concept(visit.status)],
    }
    if visit.review:
        report["issued"] = visit.review.at.isoformat()
        report["resultsInterpreter"] = [{"display": visit.review.full_name}]
    if visit.state == "finished":
        document = base64.b64encode(report_pdf(store, visit)).decode()
        report["presentedForm"] = [{"contentType": "application/pdf", "data": document}]
    entries = [patient, *eyes, _put(visit, "report", report)]
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}


def _patient(visit: Visit, system: str | None) -> Json:
    """Created only if the server lacks one, so that a hospital's own details are never replaced."""
    patient = visit.patient
    own = f"urn:uuid:{patient.uid}"
    system, value = (system, patient.identifier) if system else ("urn:ietf:rfc:3986", own)
    name: Json = {"family": patient.family_name}
    if patient.given_name:
        name["given"] = [patient.given_name]
    resource = {
        "resourceType": "Patient",
        "identifier": [{"system": system, "value": value}]
        + [{"value": patient.identifier}] * (value == own),
        "name": [name],
        "gender": patient.sex or "unknown",
    }
    if patient.birth_date:
        resource["birthDate"] = patient.birth_date.isoformat()
    token = "|".join(
        "".join(f"\\{c}" if c in "\\|,$" else c for c in part) for part in (system, value)
    )
    request = {"method": "POST", "url": "Patient", "ifNoneExist": f"identifier={quote(token, '')}"}
    return {"fullUrl": own, "resource": resource, "request": request}


def _observation(visit: Visit, eye: Eye) -> Json:
    """What the engine made of one eye. A clinician's decision is the report's."""
    outcome = visit.eyes[eye]
    site = {"system": "http://snomed.info/sct", "code": _BODY_SITES[eye]}
    observation: Json = {
        "resourceType": "Observation",
        "code": _concept("automated-screening", "Automated screening of one eye"),
        "bodySite": {"coding": [site], "text": name_in("en", eye)},
        "valueCodeableConcept": _concept(outcome.state),
    }
    best = visit.capture(outcome.best_capture)
    if best:
        observation["device"] = {"display": f"{best.result.pack} on {best.result.backend}"}
    components = []
    for name in dict.fromkeys([*outcome.findings, *(best.result.findings if best else ())]):
        shown = visit.capture(outcome.findings.get(name)) or best
        assert shown is not None
        finding = shown.result.findings[name]
        sign = (
            "POS" if name in outcome.findings else "NEG" if shown.result.quality.gradable else "IND"
        )
        components.append(
            {
                "code": _concept(name),
                "valueQuantity": {"value": round(finding.probability, 4)},
                "interpretation": [{"coding": [{"system": _INTERPRETATION, "code": sign}]}],
                "referenceRange": [{"high": {"value": round(finding.threshold, 4)}}],
            }
        )
    return observation | ({"component": components} if components else {})


def _conclusion(visit: Visit) -> str:
    parts = [f"{name_in('en', visit.status)}.", visit.review.note if visit.review else ""]
    if visit.not_screened:
        parts.append(f"Not screened for: {', '.join(visit.not_screened)}.")
    return " ".join(filter(None, [*parts, NOTICE]))


def _put(visit: Visit, part: str, resource: Json) -> Json:
    name = str(uuid.uuid5(visit.uid, part))
    request = {"method": "PUT", "url": f"{resource['resourceType']}/{name}"}
    return {"fullUrl": f"urn:uuid:{name}", "resource": resource | {"id": name}, "request": request}


def _concept(code: str, text: str | None = None) -> Json:
    return {"coding": [{"system": CODES, "code": code}], "text": text or name_in("en", code)}
