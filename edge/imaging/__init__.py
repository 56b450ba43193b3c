"""From a file to a network's input: decoding, finding the fundus, and preprocessing."""

from pathlib import Path

from eyedge.imaging.files import find_images
from eyedge.imaging.fundus import Pixels, crop_fundus
from eyedge.imaging.photograph import Source, View, load_view
from eyedge.imaging.preprocess import Preprocess, Subject

SAMPLE = Path(__file__).with_name("retina.jpg")
"""A healthy left eye, photographed by Mikael Häggström (CC0)."""

__all__ = [
    "SAMPLE",
    "Pixels",
    "Preprocess",
    "Source",
    "Subject",
    "View",
    "crop_fundus",
    "find_images",
    "load_view",
]
