"""The model card: a pack's manifest for people."""

from collections.abc import Iterator

from eyedge.pack.manifest import Manifest
from eyedge.pack.model import Built, Graph, MaskGraph, Model, Output, Segmenter

FILE_NAME = "MODEL_CARD.md"


def model_card(manifest: Manifest) -> str:
    """Return the card as Markdown that also reads well as plain text."""
    parts = [
        f"# {manifest.name} {manifest.version}",
        manifest.notes.strip(),
        f"It does not screen for: {', '.join(manifest.not_screened)}."
        + f" A fundus under {manifest.min_fundus_px} px across is ungradable."
        * (manifest.modality == "fundus"),
    ]
    if validation := manifest.validation:
        parts.append(
            "On the labelled images that set the thresholds, in FP32 and before the quality gate, "
            f'"any finding refers" has sensitivity {validation.sensitivity:.3f} '
            f"({validation.diseased} diseased eyes) and specificity {validation.specificity:.3f} "
            f"({validation.healthy} healthy eyes)."
        )
    if manifest.segmenter:
        parts.extend(_segmenter(manifest.segmenter))
    for model in manifest.models:
        parts.extend(_section(model))
    return "\n\n".join(filter(None, parts)) + "\n"


def _section(model: Model) -> Iterator[str]:
    preprocess = model.preprocess
    yield f"## {model.name} ({model.role})"
    yield f"{model.origin.strip()}\n\nLicence: {model.licence.strip()}"
    yield (
        f"Input: the {model.view}, at {preprocess.side} px, {preprocess.filter}, "
        f"RGB mean {preprocess.mean} and deviation {preprocess.std}."
    )
    if model.role == "detector":
        yield f"Heat maps: {'class activation maps' if model.evidence else 'by occlusion'}."
    if refines := model.refines:
        yield (
            f"Where the logit of `{model.outputs[0].name}` reaches {refines.above:.2f}, this "
            f"model's is blended in with weight {refines.weight:g} and offset {refines.offset:.2f}."
        )
    elif model.role == "phenotype":
        when = f" It is given only where `{model.when}` is positive." if model.when else ""
        names = ", ".join(output.name for output in model.outputs)
        yield f"It names one of: {names}. That takes no part in the decision.{when}"
    else:
        yield _table(
            ["Output", "Threshold", "Refers in a poor image from", "Probability"],
            *map(_output_row, model.outputs),
        )
    yield "Each graph against the source network, for the output that fared worst:"
    yield _table(
        ["Graph", "For", "Layers", "Images", "Largest change", "Mean", "Unchanged", "AUC loss"],
        *(_graph_row(graph, model.layers) for graph in model.graphs),
    )
    yield from _remarks(model)


def _segmenter(net: Segmenter) -> Iterator[str]:
    yield f"## {net.name}"
    yield f"{net.origin.strip()}\n\nLicence: {net.licence.strip()}"
    how = "the whole B-scan, stretched to" if net.feed.fit == "stretch" else "tiles of"
    yield f"Input: {how} {net.feed.height} rows by {net.feed.width} columns."
    yield _table(
        ["Class", "Value in masks", "Measured as"],
        *([label.name, str(label.value), label.tissue] for label in net.classes),
    )
    yield "Each graph against the source network. The loss is that of the class that fared worst."
    yield _table(
        ["Graph", "For", "Layers", "Scans", "Tissue unchanged", "Dice loss"],
        *(_mask_row(graph, net.layers) for graph in net.graphs),
    )
    yield from _remarks(net)


def _mask_row(graph: MaskGraph, layers: int) -> list[str]:
    overlap = graph.overlap
    loss = "no masks" if overlap.dice_loss is None else f"{overlap.dice_loss:.4f}"
    return [*_built(graph, layers), str(overlap.images), f"{overlap.pixels_unchanged:.1%}", loss]


def _built(graph: Built, layers: int) -> list[str]:
    narrow = f"{layers - len(graph.wider_layers)} of {layers} {graph.precision}"
    return [graph.file, ", ".join(graph.targets), narrow]


def _remarks(model: Model | Segmenter) -> Iterator[str]:
    for graph in model.graphs:
        if graph.wider_layers:
            yield f"Wider than {graph.precision} in {graph.file}: {', '.join(graph.wider_layers)}."
    for file, reason in model.left_out.items():
        yield f"{file} is left out: {reason}"


def _output_row(output: Output) -> list[str]:
    fitted = (output.slope, output.intercept) != (1, 0)
    return [
        output.name,
        f"{output.threshold:.4f}",
        f"{output.confident:.4f}" if output.confident else "",
        f"fitted: {output.slope:.3f} x logit {output.intercept:+.3f}" if fitted else "as trained",
    ]


def _graph_row(graph: Graph, layers: int) -> list[str]:
    parity = graph.parity
    return [
        *_built(graph, layers),
        str(parity.images),
        f"{parity.largest_change:.4f}",
        f"{parity.mean_change:.4f}",
        f"{parity.decisions_unchanged:.1%}",
        "no labels" if parity.auc_loss is None else f"{parity.auc_loss:.4f}",
    ]


def _table(header: list[str], *rows: list[str]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
