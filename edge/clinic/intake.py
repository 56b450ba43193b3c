"""Turn what the engine has screened into a stored capture."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from eyedge.capture import Captured, Frame, Still
from eyedge.capture.identity import SAME_EYE, likeness, vessel_pattern
from eyedge.clinic.record import captures, visits, workflow
from eyedge.clinic.record.captures import ORIGINAL, PREVIEW, Screened
from eyedge.clinic.record.fields import Eye
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.workflow import Place
from eyedge.clinic.refusal import RefusedError
from eyedge.imaging import Pixels
from eyedge.imaging.decode import ImageFile
from eyedge.imaging.encode import encode_jpeg, encode_png, shrink
from eyedge.screening import Examination, Result, heatmap
from eyedge.text import printable


def from_file(file: ImageFile, examination: Examination, camera: str, taken: datetime) -> Screened:
    """The file is kept exactly as it came. `camera` and `taken` serve if EXIF does not say."""
    model, exposed, *_ = file.origin()
    files = {ORIGINAL: file.data} | _heatmaps(examination.heatmaps())
    if examination.view and examination.result.quality.shows_retina:
        files[PREVIEW] = encode_jpeg(heatmap.square_of(examination.view.pixels))
    elif not examination.result.error:
        whole = file.decode(file.reduction_for(file.width, heatmap.SIDE))
        files[PREVIEW] = encode_jpeg(shrink(whole, heatmap.SIDE))
    name, result = printable(file.path.name), _nameless(examination.result, file.path)
    return Screened(printable(model)[:64] or camera, name, exposed or taken, result, files)


def from_loop(captured: Captured, camera: str) -> Screened:
    """A still, or the frames that a live result rests on."""
    best, examination = captured.chosen[0]
    if isinstance(best, Still):
        if isinstance(best.content, ImageFile):
            return from_file(best.content, examination, camera, best.captured_at)
        result = _nameless(captured.result, best.path)
        return Screened(camera, printable(best.path.name), best.captured_at, result, {})
    frames: Sequence[Frame] = [frame for frame, _ in captured.chosen if isinstance(frame, Frame)]
    files = {f"frame-{n}" if n else ORIGINAL: encode_png(f.pixels) for n, f in enumerate(frames)}
    shown = heatmap.square_of(examination.view.pixels if examination.view else best.pixels)
    files |= {PREVIEW: encode_jpeg(shown)} | _heatmaps(captured.heatmaps())
    return Screened(camera, "", best.captured_at, captured.result, files)


def keep(store: Store, actor: str, screened: Screened, place: Place | None) -> int:
    """Store a capture for an eye of the open visit, or else in the inbox.

    The same file for the same place is stored once, so a retry after a crash does no harm.
    """
    with store.change_with(actor, screened.files) as (change, digests):
        for copy in captures.with_original(change, digests.get(ORIGINAL, "")):
            mended = copy.result.error and not screened.result.error
            there = place is None or (copy.visit_id, copy.eye) == (place.visit_id, place.eye)
            if there and not mended:
                return copy.id
        if place and getattr(visits.open_visit(change), "id", None) != place.visit_id:
            place = None
        number = captures.add(change, screened, digests)
        workflow.place(change, number, place, is_new=True)
        return number


def fits(store: Store, result: Result, place: Place) -> bool:
    """Whether what a file says of its patient and eye lets it go to that place."""
    try:
        with store.read() as reading:
            workflow.require_fit(reading, result, place)
    except RefusedError:
        return False
    return True


def shows_other_eye(store: Store, result: Result, preview: bytes, place: Place) -> Eye | None:
    """The visit's other eye, if its vessels are the ones in this capture."""
    if not result.quality.gradable:
        return None
    with store.read() as reading:
        others = [c for c in captures.of_visit(reading, place.visit_id) if c.eye != place.eye]
    pattern = vessel_pattern(_decoded(preview))
    for other in others:
        if other.result.quality.gradable:
            known = vessel_pattern(_decoded(store.image(other.files[PREVIEW])))
            if likeness(known, pattern) >= SAME_EYE:
                return other.eye
    return None


def _decoded(data: bytes) -> Pixels:
    return ImageFile(Path(PREVIEW), data).decode(reduction=1)


def _heatmaps(pictures: Mapping[str, Pixels]) -> dict[str, bytes]:
    return {f"heatmap-{name}": encode_jpeg(picture) for name, picture in pictures.items()}


def _nameless(result: Result, path: Path) -> Result:
    error = result.error and printable(result.error.removeprefix(f"{path}: "))
    return dataclasses.replace(result, file=None, error=error)
