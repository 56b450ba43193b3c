"""From the way a user writes a source to the source."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from eyedge.capture import cameras
from eyedge.capture.contract import Camera, Source
from eyedge.capture.feed import Feed
from eyedge.capture.folder import WatchedFolder
from eyedge.capture.simulator import between_eyes, handheld_clip
from eyedge.errors import SourceError
from eyedge.imaging import SAMPLE, Pixels
from eyedge.imaging.files import SUFFIXES
from eyedge.pack import BUNDLED

Name = str | int | os.PathLike[str]
FULL_HD = (1920, 1080)


def open_source(
    name: Name,
    fast: bool = False,
    wait: bool = False,
    size: tuple[int, int] = FULL_HD,
    ledger: Path | None = None,
) -> Source:
    """Open a camera index or device, `csi://N`, a pipeline, a stream, a video or a folder.

    Args:
        fast: read a video as fast as it is screened, and end a folder once it is all handled.
        wait: start even though the camera or folder is not there yet.
        size: the width and height to ask a camera for.
        ledger: where to remember which of a folder's files have been handled.

    Raises:
        SourceError: it cannot be opened.
    """
    text = str(name) if isinstance(name, int) else os.fspath(name)
    path = Path(text)
    camera: Camera
    if not text:
        raise SourceError("the source is empty")
    if isinstance(name, int) or (re.fullmatch(r"[0-9]{1,4}", text) and not path.exists()):
        camera = cameras.UsbCamera(int(text), size)
    elif os.path.isdir(text):  # noqa: PTH112 - pathlib raises for a long pipeline
        return WatchedFolder(path, ledger, once=fast)
    elif os.path.isfile(text):  # noqa: PTH113
        if path.suffix.lower() in SUFFIXES - {".gif"}:
            raise SourceError(f"{text}: is a photograph. Use `eyedge screen`, or `--demo`.")
        camera = cameras.VideoFile(path)
    elif csi := re.fullmatch(r"csi://([0-9]+)", text):
        camera = cameras.GStreamerPipeline.csi(int(csi[1]), size)
    elif re.match(r"(?i)(rtsps?|https?)://", text):
        camera = cameras.NetworkStream(text)
    elif re.search(r"\s!|!\s|!appsink", text):
        camera = cameras.GStreamerPipeline(text)
    elif re.match(r"/dev/(?!shm/)", text) or os.path.islink(text):  # noqa: PTH114
        camera = cameras.UsbCamera(path, size)
    elif wait:
        return WatchedFolder(path, ledger, once=fast)
    else:
        raise SourceError(f"{text}: no such video, folder or camera")
    return Feed(camera, fast, wait)


def demo_camera(still: Name | None = None) -> Camera:
    """A simulated handheld camera, on `still` or else on a healthy eye and one with lesions."""
    stills = [SAMPLE, BUNDLED / "golden-lesions.png"] if still is None else [Path(str(still))]

    def frames() -> Iterator[Pixels]:
        for seed, eye in enumerate(stills):
            yield from handheld_clip(eye, seed)
            yield from between_eyes(seed)

    return cameras.Replay(frames, name="the simulated camera")
