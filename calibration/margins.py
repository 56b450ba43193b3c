"""How far each precision may stray from the reference. docs/parity.md explains each margin."""

from typing import Annotated

import msgspec

from eyedge.pack import Precision

FEWEST_IMAGES = 50  # with fewer, one changed decision is already more than 2%
FEWEST_PER_CLASS = 5

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Margins(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Limits on what is observed, then on the low end of each paired interval."""

    largest_change: _Share
    mean_change: _Share
    decisions_unchanged: _Share = 0.98
    auc_loss: _Share
    auc_bound: _Share
    sensitivity_bound: _Share = 0.05
    specificity_bound: _Share = 0.05


MARGINS: dict[Precision, Margins] = {
    "fp32": Margins(largest_change=0.01, mean_change=0.001, auc_loss=0.001, auc_bound=0.005),
    "fp16": Margins(largest_change=0.03, mean_change=0.003, auc_loss=0.001, auc_bound=0.005),
    "int8": Margins(largest_change=0.35, mean_change=0.02, auc_loss=0.005, auc_bound=0.02),
}
