"""The check that a back end reproduces a pack's reference outputs on this device."""

import numpy as np

from eyedge.errors import BackendError
from eyedge.imaging.decode import ImageFile
from eyedge.pack import Pack
from eyedge.pack.manifest import saturate
from eyedge.runtime.base import Runner


def check_golden(runner: Runner, pack: Pack) -> None:
    """Run every golden case through preprocessing and every network, or raise BackendError."""
    for case in pack.manifest.golden:
        logits = runner.run(ImageFile(pack.folder / case.file).decode(reduction=1))
        for network in runner.networks:
            model = network.model
            got, wanted = saturate(logits[model.name]), saturate(case.logits[model.name])
            worst = int(np.argmax(np.abs(got - wanted)))
            if abs(got[worst] - wanted[worst]) > network.tolerance:
                raise BackendError(
                    f"{runner.name} failed the golden check: on {case.file}, {network.path.name} "
                    f"gave the logit {got[worst]:.3f} for {model.outputs[worst].name}, "
                    f"wanted {wanted[worst]:.3f} within {network.tolerance:.3f}"
                )
