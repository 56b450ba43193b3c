"""The pack: the one thing that crosses from the workstation to the device."""

from eyedge.pack.folder import BUNDLED, Network, Pack
from eyedge.pack.manifest import PRECISIONS, Manifest, Model, Precision, Target

__all__ = ["BUNDLED", "PRECISIONS", "Manifest", "Model", "Network", "Pack", "Precision", "Target"]
