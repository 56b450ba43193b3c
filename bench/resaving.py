"""How far saving a photograph again, with loss, moves its probabilities.

python -m bench.resaving LABELS.csv [--split S] [--pack P] [--precision P] [--images N]
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

from eyedge import Screener
from eyedge.evaluation.labels import LabelledSet
from eyedge.imaging.decode import ImageFile

LIMIT = 0.05
SAVES = {
    "JPEG, quality 95": ("RGB", "JPEG", {"quality": 95}),
    "JPEG, quality 95, full chroma": ("RGB", "JPEG", {"quality": 95, "subsampling": 0}),
    "CMYK JPEG, quality 95": ("CMYK", "JPEG", {"quality": 95}),
    "WebP, quality 95": ("RGB", "WEBP", {"quality": 95}),
}


def saved(pixels, mode, kind, options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return ImageFile(Path("copy"), file.getvalue())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    for option in ("--split", "--pack", "--precision"):
        parser.add_argument(option)
    parser.add_argument("--images", type=int, default=100)
    arguments = parser.parse_args()
    files = LabelledSet.read(arguments.labels, arguments.split).files
    chosen = np.random.default_rng(0).permutation(files)[: arguments.images]
    originals = [ImageFile(file).decode(1) for file in chosen]
    with Screener(arguments.pack, precision=arguments.precision, bulk=True) as screener:
        before = list(screener.screen_many(originals))
        for name, how in SAVES.items():
            after = screener.screen_many(saved(pixels, *how) for pixels in originals)
            pairs = list(zip(before, after, strict=True))
            moves = np.array([_largest_move(*pair) for pair in pairs])
            flips = sum(one.decision != other.decision for one, other in pairs)
            print(
                f"{name}: of {len(pairs)}, {sum(moves > LIMIT)} moved by over {LIMIT} and {flips} "
                f"changed decision. Median {np.median(moves):.3f}, largest {moves.max():.3f}"
            )


def _largest_move(one, other):
    names = one.findings.keys() & other.findings.keys()
    moves = (abs(one.findings[n].probability - other.findings[n].probability) for n in names)
    return max(moves, default=0)


if __name__ == "__main__":
    main()
