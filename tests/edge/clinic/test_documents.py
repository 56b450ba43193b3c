"""The report, DICOM, FHIR and CSV, each read by somebody else's tool."""

import csv
import io
import subprocess
import zipfile

import numpy as np
import pydicom
import pytest
from fhir.resources.R4B.bundle import Bundle
from PIL import Image

from eyedge.imaging import SAMPLE


@pytest.fixture
def pages(tool):
    def pages(document):
        done = subprocess.run([tool("pdftotext"), "-", "-"], input=document, capture_output=True)
        return [" ".join(page.split()) for page in done.stdout.decode().split("\f")[:-1]]

    return pages


def test_the_report_is_one_page_in_the_patients_words(api, pages, tool):
    patient = api.register("007", "Quispe <b>%(x)s", given_name="Rosa", language="es")
    visit = api.visit(patient)
    path = f"GET /visits/{visit['id']}/report.pdf"
    (spanish,) = pages(document := api(path))
    for words in ("Quispe <b>%(x)s, Rosa", "acuda al oftalmólogo", "Ojo derecho", "diabetes"):
        assert words in spanish
    listing = subprocess.run([tool("pdfimages"), "-list", "-"], input=document, capture_output=True)
    assert listing.stdout.count(b" image ") == 2
    (english,) = pages(api(f"{path}?language=en"))
    for words in (
        "No clinician has reviewed",
        "We did not check for: nevus",
        "not a medical device",
    ):
        assert words in english

    api.review(visit, "no_referral", note="W" * 400)
    (cleared,) = pages(api(f"{path}?language=en"))
    assert "No referral is needed" in cleared
    assert "replaces the computer's" in cleared
    (partial,) = pages(api(f"GET /visits/{api.visit(patient, ['healthy'], [])['id']}/report.pdf"))
    assert "No fotografiamos los dos ojos" in partial


def test_a_name_is_printed_in_its_own_script_or_said_to_be_unprintable(api, pages, tool):
    tool("fc-match")
    for number, (name, shown) in enumerate(
        {
            "王小明": "王小明",
            "Иванова": "Иванова",
            "a\U0010fffd": "no font",
        }.items()
    ):
        visit = api.visit(api.register(str(number), name), [], ["left"])
        assert shown in pages(api(f"GET /visits/{visit['id']}/report.pdf"))[0]


def test_the_dicom_objects_pass_dciodvfy_and_hold_the_original_pixels(
    api, tool, tmp_path, diseased
):
    patient = api.register("007", "Núñez^=\\" + "王" * 40, birth_date="1961-03-14", sex="female")
    number = api.begin(patient)
    api.upload("diseased", number, "right")
    api(f"POST /captures?visit_id={number}&eye=left", content=SAMPLE.read_bytes())
    api(f"POST /visits/{number}/finish")
    zipfile.ZipFile(io.BytesIO(api(f"GET /visits/{number}/dicom.zip"))).extractall(
        tmp_path / "study"
    )
    objects = {}
    for file in (tmp_path / "study").iterdir():
        said = subprocess.run([tool("dciodvfy"), file], capture_output=True, text=True).stderr
        assert "Error" not in said, said
        dataset = pydicom.dcmread(file)
        assert (
            "OphthalmicPhotography8BitImage" if dataset.Modality == "OP" else "EncapsulatedPDF"
        ) in said
        objects[dataset.get("ImageLaterality", "report")] = dataset
    assert len({(each.StudyInstanceUID, each.PatientID) for each in objects.values()}) == 1
    assert objects["R"].PatientName.family_name.startswith("Núñez   王")
    assert np.array_equal(objects["R"].pixel_array, diseased[:, ::-1])
    assert np.abs(objects["L"].pixel_array - np.asarray(Image.open(SAMPLE), int)).mean() < 1
    assert (objects["R"].LossyImageCompression, objects["L"].LossyImageCompression) == ("00", "01")
    assert objects["report"].EncapsulatedDocument.startswith(b"%PDF")


def test_the_fhir_bundle_validates_and_is_final_only_once_reviewed(api):
    visit = api.visit(api.register(birth_date="1961-03-14"), left=[])
    for status in ("preliminary", "final"):
        bundle = Bundle.model_validate(api(f"GET /visits/{visit['id']}/fhir.json"))
        patient, right, left, report = (entry.resource for entry in bundle.entry)
        assert (report.status, report.conclusionCode[0].coding[0].code) == (status, "refer")
        assert {each.reference for each in (report.subject, *report.result)} < {
            e.fullUrl for e in bundle.entry
        }
        assert [eye.valueCodeableConcept.coding[0].code for eye in (right, left)] == [
            "refer",
            "missing",
        ]
        signs = {c.code.coding[0].code: c.interpretation[0].coding[0].code for c in right.component}
        assert (signs["dr"], signs["myopia"], patient.identifier[-1].value) == ("POS", "NEG", "P1")
        visit = api.review(visit, "refer")


def test_no_cell_of_the_csv_can_become_a_formula(api):
    visit = api.visit(api.register("+007", "=1+1", given_name='Zoë";=2+2'))
    api.review(visit, "refer", note="@SUM(A1)")
    (row,) = csv.DictReader(io.StringIO(api("GET /visits.csv").decode("utf-8-sig")))
    assert [row[name] for name in ("identifier", "family_name", "note")] == [
        "'+007",
        "'=1+1",
        "'@SUM(A1)",
    ]
    assert (row["given_name"], row["result"], row["left_eye"]) == (
        'Zoë";=2+2',
        "refer",
        "no_referral",
    )
    assert api("GET /visits.csv?last=2001-01-01").count(b"\n") == 1
