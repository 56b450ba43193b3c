"""From segmentation checkpoints to an OCT pack, at every precision that keeps its masks."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import onnx_ir as ir
from PIL import Image

from eyedge.calibration import editing as edit
from eyedge.calibration.photographs import progress
from eyedge.calibration.publishing import file_digests, new_pack, write_manifest
from eyedge.calibration.store import Store
from eyedge.errors import ParityError, RecipeError, naming
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.masks import MaskedSet
from eyedge.export.drawn_scans import golden_scans
from eyedge.export.segmenter_graphs import NAME, Judge, variants
from eyedge.export.segmenter_recipe import NnUNet, Scans, SegmenterRecipe, Trained
from eyedge.export.sources.nnunet import Imported, from_nnunet
from eyedge.export.sources.state import load_strictly, read_state
from eyedge.export.sources.tracing import TorchSource
from eyedge.export.sources.unet import Ensemble, UNet
from eyedge.export.tidy import tidy
from eyedge.oct.feed import Grey
from eyedge.oct.legend import Label, Mask, classes_of, read_legend
from eyedge.oct.pictures import read_scan
from eyedge.pack import Manifest
from eyedge.pack.manifest import Golden
from eyedge.pack.model import MaskGraph, Segmenter

_FEWEST_SCANS, _MOST_SCANS, _MOST_CALIBRATED = 8, 100, 48
_T = TypeVar("_T")

_log = logging.getLogger(__name__)


def export_segmenter(recipe: SegmenterRecipe, out: Path) -> None:
    """Make the pack at `out`. Its model card says how each graph fared."""
    network, feed, classes = _load(recipe.segmenter)
    source = TorchSource(network, (1, feed.height, feed.width))
    scans, truths = _parity_scans(recipe.parity, classes, recipe.segmenter.legend)
    calibration = _calibration_scans(recipe.calibration, scans)
    golden = golden_scans()
    with new_pack(out) as folder:
        masks = [feed.segment(source.infer, s) for s in progress(scans, "Running the source")]
        answers = [feed.segment(source.infer, scan) for scan in golden.values()]
        scratch, store = Store(folder.parent / "weights"), Store(folder / f"{NAME}.weights")
        judge = Judge(feed, classes, scans, truths, masks, golden, answers, recipe.dice_loss)
        fp32 = ir.load(scratch.save(tidy(source.graph(), scratch), "traced.onnx").path)
        layers = list(map(edit.name_of, edit.layers(fp32.graph)))
        graphs: dict[str, MaskGraph] = {}
        failures: dict[str, str] = {}
        for variant in variants(fp32, recipe, scratch, feed, calibration, graphs):
            try:
                graphs[variant.file] = judge.passed(variant, layers, scratch)
                store.save(variant.model, variant.file)
            except ParityError as error:
                _log.info("  FAIL %s: %s", variant.file, error)
                if variant.precision == "fp32":
                    raise ParityError(
                        f"{recipe.segmenter.checkpoints[0]}: in FP32, {error}"
                    ) from None
                failures[variant.file] = str(error)
        shape = fp32.graph.outputs[0].shape
        assert shape is not None
        segmenter = Segmenter(
            name=NAME,
            licence=recipe.segmenter.licence,
            origin=recipe.segmenter.origin,
            layers=len(layers),
            weights=store.weights.name,
            graphs=tuple(graphs.values()),
            left_out={file: why for file, why in failures.items() if file not in graphs},
            feed=feed,
            classes=classes,
            cells=(shape.numpy()[2], shape.numpy()[3]),
        )
        cases = []
        for (file, scan), mask in zip(golden.items(), answers, strict=True):
            cases.append(Golden(file, "circle", {}, name := file.replace(".png", "-mask.png")))
            Image.fromarray(scan).save(folder / file)
            Image.fromarray(mask).save(folder / name)
        manifest = Manifest(
            format=3,
            name=recipe.name,
            version=recipe.version,
            notes=recipe.notes,
            min_fundus_px=1,
            not_screened=("any disease: it only finds layers",),
            models=(),
            segmenter=segmenter,
            validation=None,
            golden=tuple(cases),
            files=file_digests(folder, [segmenter], cases),
        )
        write_manifest(folder, manifest)


def _load(wanted: Trained | NnUNet) -> Imported:
    members, legend = [], read_legend(wanted.legend) if wanted.legend else ()
    for checkpoint in wanted.checkpoints:
        with naming(checkpoint):
            if isinstance(wanted, NnUNet):
                members.append(from_nnunet(checkpoint))
            else:
                network = UNet(wanted.shape, len(classes := classes_of(legend)))
                load_strictly(network, read_state(checkpoint))
                members.append(Imported(network, wanted.feed, classes))
            if members[-1][1:] != members[0][1:]:
                raise RecipeError(f"has other plans or labels than {wanted.checkpoints[0]}")
    _, feed, classes = members[0]
    if isinstance(wanted, NnUNet):
        names = {label.value: label.name for label in legend}
        classes = tuple(Label(c.value, names.get(c.value, c.name)) for c in classes)
        feed = feed if wanted.mirror else msgspec.structs.replace(feed, mirror=())
    return Imported(Ensemble([member.network for member in members]), feed, classes)


def _parity_scans(
    section: Scans, classes: Sequence[Label], legend: Path | None
) -> tuple[list[Grey], list[Mask]]:
    """And their true masks, if the table has any, as places in `classes_of(classes)`."""
    labelled = LabelledSet.read(section.images, section.split)
    if len(labelled.rows) < _FEWEST_SCANS:
        raise RecipeError(f"{section.images}: parity needs {_FEWEST_SCANS} B-scans")
    if not any(labelled.text("mask")):
        return [read_scan(file) for file in _some(labelled.files, _MOST_SCANS)], []
    masked = MaskedSet.read(section.images, legend).split(section.split)
    if masked.classes != classes_of(classes):
        raise RecipeError(f"{section.images}: its masks' classes are not the network's")
    pairs = list(masked.take(_some(range(len(masked)), _MOST_SCANS)))
    return [scan for scan, _ in pairs], [mask for _, mask in pairs]


def _calibration_scans(section: Scans | None, parity: Sequence[Grey]) -> list[Grey]:
    if section is None:
        return []
    labelled = LabelledSet.read(section.images, section.split)
    if any(labelled.text("mask")):
        labelled = MaskedSet.scans_of(labelled)
    scans = [read_scan(file) for file in _some(labelled.files, _MOST_CALIBRATED)]
    if {scan.tobytes() for scan in scans} & {scan.tobytes() for scan in parity}:
        raise RecipeError(f"{section.images}: shares a B-scan with the parity set")
    return scans


def _some(items: Sequence[_T], most: int) -> list[_T]:
    return [items[n] for n in np.unique(np.linspace(0, len(items) - 1, most).astype(int))]
