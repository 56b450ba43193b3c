"""What the parity gate finds. The report's JSON is made of these records."""

import msgspec

from eyedge.pack import Precision
from eyedge.pack.model import Parity

DECISION = "decision"


class Estimate(msgspec.Struct):
    """A measure for the reference, its change, and the change's paired 95% interval.

    The gate needs `low` to be no less than minus `margin`.
    """

    reference: float
    change: float
    low: float
    high: float
    margin: float


class Flip(msgspec.Struct):
    """An image on which a decision changed. `missed` if it changed towards healthy."""

    file: str
    before: str
    after: str
    missed: bool


class Row(msgspec.Struct, kw_only=True):
    """One output, or the decision as a whole. `positives` are by label, or else by reference."""

    name: str
    labelled: bool
    positives: int
    negatives: int
    unchanged: float
    flips: list[Flip]
    largest_change: float | None = None
    mean_change: float | None = None
    auc: Estimate | None = None
    sensitivity: Estimate | None = None
    specificity: Estimate | None = None


class Comparison(msgspec.Struct, kw_only=True):
    """One graph, or a whole pack, against the reference.

    `probabilities` has each output's, for the reference and then for the subject.
    """

    subject: str
    precision: Precision
    runtime: str
    images: int
    passed: bool
    failures: list[str]
    notes: list[str] = []
    rows: list[Row] = []
    probabilities: dict[str, tuple[list[float], list[float]]] = {}

    def summary(self) -> Parity:
        """The worst figure of each kind, as a manifest keeps it."""
        return Parity(
            images=self.images,
            largest_change=max(row.largest_change or 0 for row in self.rows),
            mean_change=max(row.mean_change or 0 for row in self.rows),
            decisions_unchanged=min(row.unchanged for row in self.rows),
            auc_loss=max((0 - row.auc.change for row in self.rows if row.auc), default=None),
        )

    def verdict(self) -> str:
        """One line for a terminal."""
        start = f"{self.subject} on {self.runtime}"
        if not self.passed:
            return f"FAIL {start}: {self.reason()}"
        parity = self.summary()
        loss = "" if parity.auc_loss is None else f", AUC loss at most {parity.auc_loss:.4f}"
        return f"pass {start}: {parity.decisions_unchanged:.1%} of decisions unchanged{loss}"

    def reason(self) -> str:
        """The first few failures."""
        more = f"; and {len(self.failures) - 3} more" if len(self.failures) > 3 else ""
        return "; ".join(self.failures[:3]) + more
