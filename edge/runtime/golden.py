"""The check that a back end reproduces a pack's reference outputs on this device."""

import numpy as np

from eyedge.errors import BackendError
from eyedge.imaging.decode import ImageFile
from eyedge.oct.legend import tissue_changed
from eyedge.oct.pictures import read_values
from eyedge.pack import Pack
from eyedge.pack.model import saturate
from eyedge.runtime.base import Runner


def check_golden(runner: Runner, pack: Pack) -> float:
    """Run every golden case through preprocessing and every network, or raise BackendError.

    Returns the largest share of its tolerance that any output used.
    """
    used = [0.0]
    for case in pack.manifest.golden:
        picture = ImageFile(pack.folder / case.file).decode(reduction=1)
        if runner.segmenter and (net := pack.manifest.segmenter):
            found = net.feed.segment(runner.segment, np.ascontiguousarray(picture[..., 0]))
            changed = tissue_changed(read_values(pack.folder / str(case.mask)), found)
            used.append(changed / runner.segmenter.tolerance)
            if not changed <= runner.segmenter.tolerance:
                raise BackendError(
                    f"{runner.name} failed the golden check: on {case.file}, "
                    f"{runner.segmenter.path.name} changed {changed:.1%} of the mask's tissue, "
                    f"and may change {runner.segmenter.tolerance:.1%}"
                )
        logits = runner.run(picture, case.view)
        for network in (network for network in runner.networks if network.model.name in logits):
            model = network.model
            got, wanted = saturate(logits[model.name]), saturate(case.logits[model.name])
            worst = int(np.argmax(np.abs(got - wanted)))
            used.append(float(abs(got[worst] - wanted[worst]) / network.tolerance))
            if used[-1] > 1:
                raise BackendError(
                    f"{runner.name} failed the golden check: on {case.file}, {network.path.name} "
                    f"gave the logit {got[worst]:.3f} for {model.outputs[worst].name}, "
                    f"wanted {wanted[worst]:.3f} within {network.tolerance:.3f}"
                )
    return max(used)
