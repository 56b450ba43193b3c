"""The model card: a pack's manifest for people."""

from collections.abc import Iterator, Sequence

from eyedge.pack import Manifest, Model


def model_card(manifest: Manifest, notes: str, left_out: Sequence[str]) -> str:
    """Return the card as Markdown."""
    parts = [
        f"# {manifest.name} {manifest.version}",
        notes.strip(),
        f"It does not screen for: {', '.join(manifest.not_screened)}. "
        f"A fundus under {manifest.min_fundus_px} px across is ungradable.",
    ]
    if validation := manifest.validation:
        parts.append(
            "On the labelled images that set the thresholds, in FP32 and before the quality gate, "
            f'"any finding refers" has sensitivity {validation.sensitivity:.3f} '
            f"({validation.diseased} diseased eyes) and specificity {validation.specificity:.3f} "
            f"({validation.healthy} healthy eyes)."
        )
    for model in manifest.models:
        parts.extend(_section(model))
    return "\n\n".join(filter(None, [*parts, *left_out])) + "\n"


def _section(model: Model) -> Iterator[str]:
    yield f"## {model.name}"
    yield f"{model.origin.strip()}\n\nLicence: {model.licence.strip()}"
    yield _table(
        ["Output", "Threshold", "Refers in a poor image from"],
        [
            [out.name, f"{out.threshold:.4f}", f"{out.confident:.4f}" if out.confident else ""]
            for out in model.outputs
        ],
    )
    yield f"Probabilities against PyTorch's, through ONNX Runtime at {model.preprocess.side} px:"
    yield _table(
        ["Graph", "Images", "Largest change", "Mean change", "Decisions unchanged"],
        [
            [
                graph.file,
                str(graph.parity.images),
                f"{graph.parity.largest_change:.4f}",
                f"{graph.parity.mean_change:.4f}",
                f"{graph.parity.decisions_unchanged:.1%}",
            ]
            for graph in model.graphs
        ],
    )


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
