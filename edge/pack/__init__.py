"""The pack: the one thing that crosses from the workstation to the device."""

from eyedge.pack.folder import BUNDLED, BUNDLED_OCT, GraphFile, Network, Pack
from eyedge.pack.manifest import Manifest
from eyedge.pack.model import PRECISIONS, Model, Precision, Target

__all__ = [
    "BUNDLED",
    "BUNDLED_OCT",
    "PRECISIONS",
    "GraphFile",
    "Manifest",
    "Model",
    "Network",
    "Pack",
    "Precision",
    "Target",
]
