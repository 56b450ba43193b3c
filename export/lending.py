"""What a new pack takes from an existing one: its gate or segmenter, and perhaps all its models."""

import shutil
from pathlib import Path
from typing import NamedTuple

from eyedge.errors import RecipeError
from eyedge.export.golden import golden_crops
from eyedge.export.recipe import Recipe
from eyedge.imaging import Pixels, Subject
from eyedge.imaging.decode import ImageFile
from eyedge.pack import Model, Pack

Goldens = dict[Subject, dict[str, Pixels]]
"""The golden pictures for each view, by file name."""


class Loan(NamedTuple):
    """`kept` are copied as they are. The gate is `regated` if a new model shares its view."""

    pack: Pack
    kept: list[Model]
    regated: bool

    @property
    def models(self) -> list[Model]:
        return [self.pack.manifest.gate, *self.kept] if self.regated else self.kept

    def copy_segmenter(self, folder: Path) -> dict[str, str | None]:
        """Return the file of each golden picture's mask."""
        manifest = self.pack.manifest
        masks = {case.file: case.mask for case in manifest.golden}
        own = manifest.segmenter.files if manifest.segmenter else ()
        for name in (*own, *filter(None, masks.values())):
            shutil.copyfile(self.pack.folder / name, folder / name)
        return masks


def loan_for(recipe: Recipe) -> Loan | None:
    """None if the recipe has a quality model, and so needs nothing."""
    if any(model.role == "quality" for model in recipe.models):
        return None
    modality = "oct" if recipe.view == "circle" else "fundus"
    pack = Pack(recipe.extends.pack if recipe.extends else None, modality)  # type: ignore[arg-type]
    regated = any(model.view == "fundus" for model in recipe.models)
    kept = [
        model
        for model in pack.manifest.models
        if (not regated if model.role == "quality" else recipe.extends)
    ]
    loan = Loan(pack, kept, regated)
    for net in pack.manifest.nets:
        if isinstance(net, Model) and net not in loan.models:
            continue
        if any(own.name == net.name for own in recipe.models):
            raise RecipeError(f"the name {net.name!r} is that of a model of {pack.label}")
    if recipe.extends and (shared := set(pack.manifest.findings) & set(recipe.finding_names)):
        raise RecipeError(f"{pack.label} already has the findings {sorted(shared)}")
    findings = [*recipe.finding_names, *(pack.manifest.findings if recipe.extends else ())]
    if unknown := {model.when for model in recipe.models if model.when} - set(findings):
        raise RecipeError(f"`when` names {min(unknown)}, and the findings are {findings}")
    return loan


def goldens_for(recipe: Recipe, loan: Loan | None) -> Goldens:
    """An OCT pack keeps its own, since its segmenter is checked on them."""
    if loan and recipe.view == "circle":
        files = (loan.pack.folder / case.file for case in loan.pack.manifest.golden)
        return {"circle": {file.name: ImageFile(file).decode(1) for file in files}}
    views = [model.view for model in (*(loan.models if loan else ()), *recipe.models)]
    return {view: golden_crops(view) for view in views}
