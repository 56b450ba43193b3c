"""The schemas of training recipes. docs/training.md explains each key."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from eyedge.evaluation.labels import LabelledSet
from eyedge.export.model_recipe import Arguments, Classifier, Refines
from eyedge.export.recipe_file import Section
from eyedge.imaging import Preprocess, Subject
from eyedge.pack.model import Name, Text, Threshold, require_distinct

Count = Annotated[int, Meta(ge=1)]
Rate = Annotated[float, Meta(gt=0, le=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**20)]


class Data(Section, kw_only=True):
    """A label file or a folder of classes. Without splits, patients are dealt into three."""

    labels: Path
    train: str = "train"
    validation: str = "val"


class Pictures(Data, kw_only=True):
    """The files each show one thing, and the networks' `view` is that or a part of it."""

    shows: Subject = "fundus"
    view: Subject | None = None

    @property
    def seen(self) -> Subject:
        return self.view or self.shows

    def read(self) -> LabelledSet:
        return LabelledSet.whole(self.labels).showing(self.shows)


class Backbone(Section, kw_only=True):
    """A timm network and its first weights: timm's `pretrained` ones, a file's, or random."""

    architecture: Text
    preprocess: Preprocess
    pretrained: bool = False
    start: Path | None = None
    arguments: Arguments = {}

    def __post_init__(self) -> None:
        if self.pretrained and self.start:
            raise ValueError("give `pretrained` or `start`, not both")


class Teacher(Section, kw_only=True):
    """An earlier `network` of the recipe, or a file of `scores` and the rows to take from it.

    `features` weighs a further loss, for differing from the network's last feature map.
    """

    network: Name | None = None
    features: Annotated[float, Meta(ge=0)] = 0
    scores: Path | None = None
    where: dict[str, str] = {}

    def __post_init__(self) -> None:
        if (self.network is None) == (self.scores is None):
            raise ValueError("a teacher is either a `network` or a file of `scores`")
        if self.features and self.scores:
            raise ValueError("a file of `scores` has no `features`")


class Schedule(Backbone, kw_only=True):
    """How a backbone is fine-tuned."""

    batch: Annotated[int, Meta(ge=2)] = 32
    rate: Rate
    head_rate: Rate | None = None
    layer_decay: Rate = 1
    weight_decay: Annotated[float, Meta(ge=0)] = 0.02
    augment: Literal["handheld", "reframe", "none"] = "handheld"
    lean: bool = False


class Network(Schedule, kw_only=True):
    """One `[[networks]]` table. With no `epochs` it is used as it is."""

    name: Name
    findings: Annotated[tuple[Name, ...], Meta(min_length=1)]
    epochs: Annotated[int, Meta(ge=0)]
    int8_epochs: Annotated[int, Meta(ge=0)] = 0
    steadiness: Annotated[float, Meta(ge=0)] = 0
    painted: tuple[Name, ...] = ()
    teachers: tuple[Teacher, ...] = ()
    teacher_share: Annotated[float, Meta(ge=0, le=1)] = 0.5
    threshold: Threshold | None = None
    refines: Refines | None = None
    deploy: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_distinct("finding", self.findings)
        if self.int8_epochs > self.epochs or (self.int8_epochs and not self.lean):
            raise ValueError("`int8_epochs` are the last of the `epochs`, and need `lean = true`")
        if not set(self.painted) <= set(self.findings):
            raise ValueError("`painted` may name only the network's own `findings`")
        if not self.epochs and not self.start:
            raise ValueError("with `epochs = 0`, `start` must name a trained checkpoint")


class Extractor(Backbone, kw_only=True):
    """A frozen backbone, and the stages or blocks whose outputs are its features."""

    layers: Annotated[tuple[int, ...], Meta(min_length=1)] = (-1,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.pretrained or self.start):
            raise ValueError("frozen features need `pretrained = true`, or a `start`")


class LowShot(Extractor, kw_only=True):
    """A finding to add to the pack that it `extends`, by default the bundled one."""

    finding: Name
    classifier: Classifier = "logistic"
    specificity: Threshold = 0.9
    extends: Path | None = None


class InfoMax(Backbone, kw_only=True):
    """Unlabelled photographs, and how long to learn from them."""

    images: Path
    split: str | None = None
    epochs: Count
    batch: Annotated[int, Meta(ge=2)] = 32
    rate: Rate


class InfoMaxRecipe(Section, kw_only=True):
    """What makes a self-supervised backbone."""

    seed: Seed = 0
    infomax: InfoMax


class _Labelled(Section, kw_only=True):
    """`pack` holds any keys of an export recipe that should differ from the defaults.

    A finding stays out of the pack unless the whole interval of its AUC reaches `least_auc`.
    """

    seed: Seed = 0
    data: Pictures
    least_auc: Annotated[float, Meta(ge=0.5, lt=1)] = 0.6
    pack: dict[str, Any] = {}


class LowShotRecipe(_Labelled, kw_only=True):
    """What adds a finding to a pack."""

    low_shot: LowShot


class FineTuning(_Labelled, kw_only=True):
    """What trains detectors, in order."""

    networks: Annotated[tuple[Network, ...], Meta(min_length=1)]
    extends: Path | None = None

    def __post_init__(self) -> None:
        require_distinct("network", names := [network.name for network in self.networks])
        deployed = [network for network in self.networks if network.deploy]
        require_distinct("finding", (name for network in deployed for name in network.findings))
        if not deployed:
            raise ValueError("no network has `deploy = true`")
        if len({network.refines is None for network in deployed}) > 1:
            raise ValueError("either every deployed network `refines` a finding, or none does")
        if self.extends and not deployed[0].refines and self.data.seen != "circle":
            raise ValueError("`extends` is for refiners, and for classifiers of circle scans")
        for place, network in enumerate(self.networks):
            for teacher in network.teachers:
                if teacher.network not in (None, *names[:place]):
                    raise ValueError(f"{network.name}'s teacher must be one of {names[:place]}")
                if teacher.features:
                    other = self.networks[names.index(teacher.network or "")]
                    if len({(n.architecture, n.preprocess.side) for n in (network, other)}) > 1:
                        raise ValueError(
                            f"to learn {other.name}'s `features`, {network.name} needs the same "
                            "architecture and side"
                        )
