"""A handheld camera's view of an eye, made from a still photograph of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from eyedge.errors import ImageError
from eyedge.imaging import Pixels, Source, load_view

Rng = np.random.Generator
_UNIT = 512  # blur is measured on a fundus this many pixels across
_EYELID = (150, 96, 78)


@dataclass(frozen=True)
class Shot:
    """How the camera stands for one frame. Places and lengths are in pixels of the frame."""

    centre: tuple[float, float]
    diameter: float
    angle: float = 0  # degrees
    defocus: float = 0  # the deviation of a Gaussian, on a fundus 512 px across
    smear: tuple[float, float] = (0, 0)  # how far the fundus moves during the exposure
    gain: float = 1
    eyelid: float = 0  # the share of the field's height that it covers
    glare: float = 0  # 0 to 1
    glare_from: float = 0  # radians
    rim: int = 0  # the grey level of a lens rim
    noise: float = 0  # grey levels
    quality: int = 90  # JPEG


def render(fundus: Pixels, shot: Shot, size: tuple[int, int], rng: Rng) -> Pixels:
    """Draw a fundus crop into a frame of that width and height."""
    side = 2 * round(0.6 * shot.diameter)
    scale = shot.diameter / max(fundus.shape[:2])
    middle = (fundus.shape[1] - 1) / 2, (fundus.shape[0] - 1) / 2
    turn = cv2.getRotationMatrix2D(middle, shot.angle, scale)
    turn[:, 2] += (side - 1) / 2 - np.array(middle)
    if scale < 0.8:
        fundus = np.asarray(cv2.GaussianBlur(fundus, (0, 0), 0.3 / scale), np.uint8)
    view = cv2.warpAffine(fundus, turn, (side, side), flags=cv2.INTER_CUBIC)

    # The edge of the field is the camera's own stop, which stays sharp whatever the eye does.
    stop = cv2.compare(cv2.extractChannel(view, 0), np.array([8.0]), cv2.CMP_GT)
    view[: round(side / 12 + shot.eyelid * shot.diameter) * (shot.eyelid > 0)] = _EYELID
    if shot.defocus > 0.1:
        view = cv2.GaussianBlur(view, (0, 0), shot.defocus * shot.diameter / _UNIT)
    if max(map(abs, shot.smear)) > 1:
        view = cv2.filter2D(view, -1, streak(*shot.smear))
    view = cv2.convertScaleAbs(view, alpha=shot.gain)
    if shot.glare > 0.01:
        view = cv2.add(view, _glare(shot, side))
    view = cv2.copyTo(view, stop)
    if shot.rim:
        radius, thickness = round(0.535 * shot.diameter), round(0.07 * shot.diameter)
        cv2.circle(view, (side // 2, side // 2), radius, (shot.rim,) * 3, thickness)
    if shot.noise:
        tile = rng.normal(0, shot.noise, (96, 96, 3)).round().astype(np.int8)
        grain = np.tile(tile, (side // 96 + 1, side // 96 + 1, 1))[:side, :side]
        view = cv2.add(view, grain, dtype=cv2.CV_8U)
    view = simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(view, shot.quality, "RGB", "420"))

    place = np.c_[np.eye(2), np.rint(np.array(shot.centre) - side / 2)]
    return np.asarray(cv2.warpAffine(view, place, size, flags=cv2.INTER_NEAREST), np.uint8)


def streak(across: float, down: float) -> NDArray[np.float32]:
    """The kernel that smears a picture along a line."""
    x, y = round(across / 2), round(down / 2)
    kernel = np.zeros((2 * abs(y) + 1, 2 * abs(x) + 1), np.float32)
    cv2.line(kernel, (abs(x) - x, abs(y) - y), (abs(x) + x, abs(y) + y), (1.0,))
    return np.asarray(kernel / kernel.sum(), np.float32)


def handheld_clip(
    still: Source,
    seed: int = 0,
    size: tuple[int, int] = (1280, 720),
    seconds: float = 6,
    fps: float = 30,
) -> Iterator[Pixels]:
    """Yield RGB frames in which a camera approaches the eye, holds on it, and is lowered.

    Raises:
        ImageError: `still` cannot be read, or shows no fundus.
    """
    if (view := load_view(still, size[1])) is None:
        raise ImageError(f"{'array' if isinstance(still, np.ndarray) else still}: shows no fundus")
    fundus, rng = np.ascontiguousarray(view.pixels), np.random.default_rng(seed)
    for shot in _shots(size, seconds, fps, rng):
        yield render(fundus, shot, size, rng)


def between_eyes(
    seed: int = 0, size: tuple[int, int] = (1280, 720), seconds: float = 1.5, fps: float = 30
) -> Iterator[Pixels]:
    """Yield frames of a dim room, far out of focus."""
    rng = np.random.default_rng(seed)
    room = rng.uniform(15, 40, (3, 5, 1)) * (0.9, 1, 1.1)
    for _ in range(round(seconds * fps)):
        flickering = (room + rng.normal(0, 1, room.shape)).astype(np.uint8)
        yield np.asarray(cv2.resize(flickering, size), np.uint8)


def _shots(size: tuple[int, int], seconds: float, fps: float, rng: Rng) -> Iterator[Shot]:
    times = np.arange(round(seconds * fps)) / fps

    def wander(slowest: float, fastest: float) -> NDArray[np.float64]:
        """A smooth signal of about unit size, between those frequencies."""
        hertz, phase = rng.uniform(slowest, fastest, (3, 1)), rng.uniform(0, 7, (3, 1))
        return np.asarray(np.sin(2 * np.pi * hertz * times + phase).sum(axis=0) / 2)

    # 1 when the camera is away from the eye, and 0 while it is held in place.
    away = np.maximum(1 - times / rng.uniform(1.2, 2), 1 - (seconds - times) / 0.5).clip(0, 1)
    diameter = rng.uniform(0.76, 0.92) * min(size) * (1 - 0.55 * away + 0.01 * wander(0.2, 0.8))
    heading = rng.uniform(0, 2 * np.pi)
    path = np.stack(
        [
            extent / 2 + min(size) * (0.5 * towards * away**2 + 0.02 * wander(0.2, 1))
            for extent, towards in zip(size, (np.cos(heading), np.sin(heading)), strict=True)
        ],
        axis=1,
    )
    smear = np.gradient(path, axis=0) * fps / 90  # a shutter of 1/90 s
    defocus = 7 * away**1.5 + rng.uniform(0.6, 1.6) * wander(0.2, 0.9) ** 2
    angle, gain = 2.5 * wander(0.1, 0.4), (1 - 0.7 * away) * (1 + 0.06 * wander(0.2, 1))
    glare = (wander(0.2, 0.7) - 0.65 + away).clip(0, 1)
    blink = (2 - np.abs(times - rng.uniform(1, max(1, seconds - 1))) / 0.08).clip(0, 1)
    rim, noise = int(rng.choice([0, int(rng.integers(30, 80))])), rng.uniform(1, 3)
    for n in range(len(times)):
        yield Shot(
            centre=tuple(path[n]),
            diameter=diameter[n],
            angle=angle[n],
            defocus=defocus[n],
            smear=tuple(smear[n]),
            gain=gain[n],
            eyelid=blink[n],
            glare=glare[n],
            glare_from=heading,
            rim=rim,
            noise=noise,
        )


def _glare(shot: Shot, side: int) -> Pixels:
    """The crescent that the iris reflects when the light is not through the pupil's middle."""
    y, x = np.ogrid[-1.2:1.2:48j, -1.2:1.2:48j]
    shift = 0.7 * shot.glare * np.array([np.cos(shot.glare_from), np.sin(shot.glare_from)])
    beyond = (np.hypot(x + shift[0], y + shift[1]) - 1).clip(0) / 0.3
    light = (beyond[..., None] * (200, 225, 255)).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.resize(light, (side, side)), np.uint8)
