"""A clinic to try: invented patients, and a camera that looks at whichever eye is asked for."""

import itertools
import secrets
from collections.abc import Callable, Iterator
from datetime import date

from eyedge.capture import Feed
from eyedge.capture.cameras import Replay
from eyedge.capture.simulator import between_eyes, handheld_clip
from eyedge.clinic.record import accounts, patients
from eyedge.clinic.record.accounts import Credentials, NewAccount
from eyedge.clinic.record.patients import Details
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.workflow import Place
from eyedge.clinic.station import Input
from eyedge.imaging import SAMPLE, Pixels
from eyedge.imaging.decode import ImageFile
from eyedge.pack import BUNDLED

_SIZE = (960, 720)
_PATIENTS = (
    ("Quispe Huamán", "Rosa", date(1961, 3, 14)),
    ("Okafor", "Chinedu", date(1954, 11, 2)),
    ("Nguyễn", "Thị Lan", date(1968, 7, 23)),
)


def furnish(store: Store) -> Credentials:
    """Add some invented patients, and an administrator with a fresh password."""
    account = Credentials(name="demo", password=secrets.token_urlsafe(12))
    with store.change("eyedge") as change:
        change.set("clinic_name", "Demonstration clinic")
        accounts.add(
            change, NewAccount(**account.model_dump(), full_name="Demo User", role="admin")
        )
        for number, (family, given, born) in enumerate(_PATIENTS, 1001):
            person = Details(
                identifier=str(number), family_name=family, given_name=given, birth_date=born
            )
            patients.register(change, person)
    return account


def simulated_camera(wanted: Callable[[], Place | None]) -> Input:
    """In the first visit and every other one after it, the right eye has lesions."""
    left = ImageFile(SAMPLE).decode(reduction=2)
    lesions = ImageFile(BUNDLED / "golden-lesions.png").decode(reduction=1)

    def frames() -> Iterator[Pixels]:
        for seed in itertools.count():
            yield from between_eyes(seed, _SIZE, seconds=1)
            if place := wanted():
                right = (lesions if place.visit_id % 2 else left)[:, ::-1]
                for frame in handheld_clip(left if place.eye == "left" else right, seed, _SIZE):
                    if wanted() != place:
                        break
                    yield frame

    return Input("simulated camera", lambda: Feed(Replay(frames)), is_video=True)
