"""DICOM Ophthalmic Tomography images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from eyedge.errors import ImageError
from eyedge.imaging.dicom_file import frame_count, frames, open_dataset, stated_eye
from eyedge.oct.feed import Grey
from eyedge.oct.scan import BScan, Given, Points, Scans, check_count, line, placed


def read_dicom(path: Path, given: Given) -> Iterator[Scans]:
    with path.open("rb") as file:
        dataset = open_dataset(file, defer_size="1 MB")
    if (modality := dataset.get("Modality")) != "OPT":
        raise ImageError(f"is not an OCT image: its modality is {modality!r}, not 'OPT'")
    check_count(count := frame_count(dataset), dataset.Rows, dataset.Columns)
    sides = (_of_frame(dataset, n, "FrameAnatomySequence", "FrameLaterality") for n in range(count))
    eye = given.eye_of(stated_eye(dataset, sides) or "")
    pictures = _pictures(dataset)
    scans = [_located(dataset, number, pixels, given) for number, pixels in enumerate(pictures)]
    if not all(scans):
        depth, across = _spacing(dataset, 0, given)
        between = _of_frame(dataset, 0, "PixelMeasuresSequence", "SpacingBetweenSlices")
        between = between or _of_frame(dataset, 0, "PixelMeasuresSequence", "SliceThickness")
        between_um = 1000 * float(between) if between else given.between_um
        given = replace(given, across_um=1000 * across, between_um=between_um)
        scans = list(placed(pictures, given, eye, depth))
    yield Scans(eye, list(filter(None, scans)), str(dataset.get("PatientID") or "") or None)


def _of_frame(dataset: Any, number: int, group: str, name: str) -> Any:
    """An attribute of a frame: its own, that shared by all frames, or the whole image's."""
    holders = [
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[number : number + 1],
        *dataset.get("SharedFunctionalGroupsSequence", []),
    ]
    items = [item for holder in holders for item in holder.get(group, [])]
    return next(filter(None, (item.get(name) for item in (*items, dataset))), None)


def _pictures(dataset: Any) -> Sequence[Grey]:
    if dataset.SamplesPerPixel != 1 or dataset.PhotometricInterpretation != "MONOCHROME2":
        raise ImageError(f"is {dataset.PhotometricInterpretation}, and OCT must be MONOCHROME2")
    stored = frames(dataset)
    scale = 1 if stored[0].dtype == np.uint8 else 255 / max(1, *(int(f.max()) for f in stored))
    return [np.asarray(cv2.convertScaleAbs(frame, alpha=scale), np.uint8) for frame in stored]


def _spacing(dataset: Any, number: int, given: Given) -> tuple[float, float]:
    if spacing := _of_frame(dataset, number, "PixelMeasuresSequence", "PixelSpacing"):
        return float(spacing[0]), float(spacing[1])
    return given.millimetres("depth_um"), given.millimetres("across_um")


def _located(dataset: Any, number: int, pixels: Grey, given: Given) -> BScan | None:
    """By its place on the localiser, or else in the patient, if the file has either."""
    (depth, across), columns = _spacing(dataset, number, given), pixels.shape[1]
    path: Points
    if marks := _of_frame(
        dataset, number, "OphthalmicFrameLocationSequence", "ReferenceCoordinates"
    ):
        points = np.array(marks, float).reshape(-1, 2)[:, ::-1]
        path = line(points[0], points[1], columns) if len(points) == 2 else points
        # The localiser's scale is in another file, but the length of the scan gives it.
        path = path * across / np.hypot(*np.diff(path, axis=0).T).mean()
        return BScan(pixels, path, depth)
    corner = _of_frame(dataset, number, "PlanePositionSequence", "ImagePositionPatient")
    axes = _of_frame(dataset, number, "PlaneOrientationSequence", "ImageOrientationPatient")
    if not (corner and axes):
        return None
    places = np.array(corner, float) + np.arange(columns)[:, None] * across * np.array(
        axes[:3], float
    )
    return BScan(pixels, places[:, [0, 2]] * [1, -1], depth)  # to the patient's left, and down
