"""The schema of a sweep's recipe. docs/low-shot.md explains each key."""

from typing import Annotated

from msgspec import Meta

from eyedge.export.model_recipe import Classifier
from eyedge.export.recipe_file import Section
from eyedge.pack.model import Name, Text, require_distinct
from eyedge.train.recipe import Count, Extractor, Pictures, Schedule, Seed

_Counts = Annotated[tuple[Count, ...], Meta(min_length=1)]


class FrozenLearner(Extractor, kw_only=True):
    """Frozen features, and a curve for each classifier on them."""

    name: Text
    classifiers: Annotated[tuple[Classifier, ...], Meta(min_length=1)] = ("logistic",)


class TunedLearner(Schedule, kw_only=True):
    """A fine-tuned network, and a curve for each number of epochs. It may repeat less often."""

    name: Text
    epochs: _Counts
    repeats: Count | None = None


class Sweep(Section, kw_only=True):
    """`sizes` count images a class if `balanced`, and otherwise all images."""

    seed: Seed = 0
    data: Pictures
    finding: Name
    sizes: _Counts
    balanced: bool = True
    repeats: Count = 10
    bootstraps: Annotated[int, Meta(ge=20)] = 100
    by: tuple[Text, ...] = ()
    frozen: tuple[FrozenLearner, ...] = ()
    tuned: tuple[TunedLearner, ...] = ()

    def __post_init__(self) -> None:
        require_distinct("learner", [f.name for f in self.frozen] + [t.name for t in self.tuned])
        if not self.frozen and not self.tuned:
            raise ValueError("a sweep needs a [[frozen]] or a [[tuned]] table")
        if min(self.sizes) < 2:
            raise ValueError("each of the `sizes` must be 2 or more")
