"""Time a clinic that holds 100,000 visits, over HTTP, and watch its memory.

python -m bench.clinic RIGHT.jpg LEFT.jpg [--visits N] [--video FILE]
"""

import argparse
import random
import re
import tempfile
import time
import uuid
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from eyedge.clinic.record import patients
from eyedge.clinic.record.store import Store
from tests.edge.clinic.conftest import Api, process

SYLLABLES = ("ba", "qui", "ro", "ñe", "ta", "mi", "lu", "ko", "sá", "den", "wa", "zi")
VISITS_A_DAY = 200


def fill(folder, count):
    """Copy the one real visit, each time for a new patient. None has been signed off."""
    rng = random.Random(0)
    with closing(Store(folder)) as store, store.change("bench") as change:
        visit, captures = change.row("SELECT * FROM visits"), change.rows("SELECT * FROM captures")
        files = change.rows("SELECT * FROM files")
        for number in range(1, count):
            family, given = ("".join(rng.choices(SYLLABLES, k=k)).title() for k in (4, 3))
            born = date(1940, 1, 1) + timedelta(rng.randrange(20_000))
            details = patients.Details(
                identifier=f"{number:07}", family_name=family, given_name=given, birth_date=born
            )
            own = {
                "id": None,
                "uid": str(uuid.uuid4()),
                "day": str(date.today() - timedelta((count - number) // VISITS_A_DAY)),
            }
            patient = patients.register(change, details).id
            made = change.insert("visits", **visit | own | {"patient_id": patient})
            for capture in captures:
                copy = change.insert("captures", **capture | own | {"visit_id": made})
                for file in (file for file in files if file["capture_id"] == capture["id"]):
                    change.insert(
                        "files", **file | {"capture_id": copy, "sha256": rng.randbytes(32).hex()}
                    )


def timed(name, call, repeats=20):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    print(f"{name:44} median {np.median(times):6.1f} ms, slowest {max(times):6.1f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", nargs=2, type=Path)
    parser.add_argument("--visits", type=int, default=100_000)
    parser.add_argument("--video", help="to play as the live camera meanwhile")
    arguments = parser.parse_args()
    right, left = (path.read_bytes() for path in arguments.photographs)
    photographs = {"diseased": right, "left": left}
    with tempfile.TemporaryDirectory() as folder:
        with process("--data", folder) as child:
            api = Api(child.url, photographs).sign_in(set_up=True)
            api.visit(api.register())
        fill(Path(folder), arguments.visits)

        camera, start = ["--camera", arguments.video] * bool(arguments.video), time.perf_counter()
        with process("--data", folder, *camera) as child:
            print(f"Started in {time.perf_counter() - start:.1f} s")
            api = Api(child.url, photographs).sign_in()
            for path in (
                *("/api/patients?q=0050000", "/api/patients?q=quiro+ba", "/api/patients?q=nobody"),
                *("/patients?q=quiro+ba", "/patients?q=nobody", "/api/visits", "/"),
                *("/visits/500", "/reviews", "/dashboard", "/dashboard?days=365", "/outbox"),
            ):
                timed(f"GET {path}", lambda path=path: api.http.get(path).raise_for_status())
            timed("A whole visit, with two uploads", lambda: api.visit(1), 10)
            for document in ("report.pdf", "dicom.zip", "fhir.json"):
                timed(document, lambda document=document: api(f"GET /visits/1/{document}"), 3)
            status = Path(f"/proc/{child.pid}/status").read_text()
            print(
                "Peak resident memory:",
                int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 // 10**6,
                "MB",
            )


if __name__ == "__main__":
    main()
