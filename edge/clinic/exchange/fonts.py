"""Fonts for a report, in which a name may be in any script."""

import functools
import importlib.util
import shutil
import subprocess
import unicodedata
from pathlib import Path

from fontTools.ttLib import TTFont

_MATPLOTLIB = importlib.util.find_spec("matplotlib")
assert _MATPLOTLIB is not None
_BUNDLED = Path(str(_MATPLOTLIB.origin)).parent / "mpl-data/fonts/ttf"
REGULAR, BOLD = _BUNDLED / "DejaVuSans.ttf", _BUNDLED / "DejaVuSans-Bold.ttf"


def fallbacks(text: str) -> tuple[list[Path], set[str]]:
    """The system's fonts for what the bundled one lacks, and the characters that none has."""
    fonts: list[Path] = []
    missing = set()
    for character in dict.fromkeys(text):
        has_shape = unicodedata.category(character) not in ("Cc", "Cf")
        if has_shape and all(ord(character) not in _has(f) for f in (BOLD, *fonts)):
            if found := _system_font(ord(character)):
                fonts.append(found)
            else:
                missing.add(character)
    return fonts, missing


@functools.lru_cache(16)
def _has(font: Path) -> frozenset[int]:
    with TTFont(font, fontNumber=0, lazy=True) as opened:
        return frozenset(opened.getBestCmap() or ())


def _system_font(code: int) -> Path | None:
    if (matcher := shutil.which("fc-match")) is None:
        return None
    command = [matcher, "--format=%{file}", f"sans:charset={code:x}:color=false"]
    font = Path(subprocess.run(command, capture_output=True, text=True, check=False).stdout)
    return font if font.suffix in (".ttf", ".otf", ".ttc") and code in _has(font) else None
