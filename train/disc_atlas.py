"""Pictures of what a ViT makes of discs: where each head looks, and how the features cluster."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import msgspec
import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score
from sklearn.preprocessing import StandardScaler

from eyedge.calibration.journal import Table
from eyedge.evaluation.page import pictured, plotted
from eyedge.export.sources.tracing import plain_attention
from eyedge.imaging import Pixels, Preprocess
from eyedge.train import networks
from eyedge.train.squares import Squares

Rows = NDArray[np.intp]
MOST_CLUSTERED = 3000
_TILE, _ON_A_SHEET, _AVERAGED = 120, 16, 48


class Cluster(msgspec.Struct):
    """`members` are files, from the nearest to the cluster's middle."""

    classes: dict[str, int]
    members: list[str]


class Clustering(msgspec.Struct):
    """`agreement` is the adjusted Rand index between the clusters and the classes."""

    silhouette: float
    agreement: float
    clusters: list[Cluster]


class Atlas(NamedTuple):
    """The clusterings by method, the UMAP plot, and each cluster's contact sheet."""

    clusterings: dict[str, Clustering]
    plot: str
    sheets: dict[str, list[str]]


def attention_maps(
    backbone: Any, preprocess: Preprocess, squares: Squares, likeliest_first: Sequence[int]
) -> tuple[str, str]:
    """For one class: its clearest disc, and the mean of many, each under each head's attention."""
    plain_attention(backbone)
    seen: list[torch.Tensor] = []
    some = squares.take(likeliest_first[:_AVERAGED])
    with backbone.blocks[-1].attn.attn_drop.register_forward_hook(
        lambda _, __, shares: seen.append(shares[:, :, 0, backbone.num_prefix_tokens :].cpu())
    ):
        networks.run(backbone, some, preprocess)
    maps = torch.cat(seen).unflatten(2, backbone.patch_embed.grid_size).numpy()
    pictures = np.array([_tile(some[row]) for row in range(len(some))])
    return _strip(pictures[0], maps[0]), _strip(pictures.mean(axis=0), maps.mean(axis=0))


def atlas(features: Table, squares: Squares, names: Sequence[str], count: int, seed: int) -> Atlas:
    """`names` has each image's class."""
    from umap import UMAP  # which compiles itself, for many seconds

    scaled, files = StandardScaler().fit_transform(features), squares.labelled.text("file")
    methods = {
        "k-means": KMeans(count, n_init=10, random_state=seed).fit_predict(scaled),
        "agglomerative": AgglomerativeClustering(count).fit_predict(scaled),
    }
    clusterings, sheets = {}, {}
    for method, owners in methods.items():
        groups = [_central_first(scaled, np.flatnonzero(owners == n)) for n in np.unique(owners)]
        clusters = [
            Cluster(
                {n: sum(names[r] == n for r in rows) for n in sorted(set(names))},
                [files[r] for r in rows],
            )
            for rows in groups
        ]
        fit = float(silhouette_score(scaled, owners)), float(adjusted_rand_score(names, owners))
        clusterings[method] = Clustering(*fit, clusters)
        sheets[method] = [
            _sheet([_tile(squares[r]) for r in rows[:_ON_A_SHEET]]) for rows in groups
        ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mapper = UMAP(min(15, len(scaled) - 1), random_state=seed, n_jobs=1, metric="precomputed")
        places = mapper.fit_transform(pairwise_distances(scaled))
    colourings = {"class": np.array(names)} | {k: owners + 1 for k, owners in methods.items()}
    return Atlas(clusterings, _plot(places, colourings), sheets)


def _central_first(features: Table, rows: Rows) -> list[int]:
    distances = np.linalg.norm(features[rows] - features[rows].mean(axis=0), axis=1)
    return list(rows[distances.argsort()].tolist())


def _tile(square: Pixels) -> Pixels:
    return np.asarray(cv2.resize(square, (_TILE, _TILE), interpolation=cv2.INTER_AREA), np.uint8)


def _strip(picture: NDArray[Any], heads: NDArray[np.float32]) -> str:
    tiles = [picture]
    for shares in (*heads, heads.mean(axis=0)):
        heat = cv2.resize(shares / shares.max(), (_TILE, _TILE)).astype(float)
        tiles.append(0.25 * picture + 190 * colormaps["viridis"](heat)[..., :3])
    return pictured(np.hstack(tiles).astype(np.uint8))


def _sheet(tiles: list[Pixels]) -> str:
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % 8)
    return pictured(np.vstack([np.hstack(tiles[n : n + 8]) for n in range(0, len(tiles), 8)]))


def _plot(places: NDArray[Any], colourings: dict[str, NDArray[Any]]) -> str:
    figure = Figure((12, 4.6), layout="constrained")
    for axes, (title, owners) in zip(figure.subplots(1, 3), colourings.items(), strict=True):
        for number, owner in enumerate(np.unique(owners)):
            shape = "o^sDv"[number % 5]
            axes.scatter(*places[owners == owner].T, s=10, marker=shape, label=str(owner))
        axes.set(title=f"By {title}", xticks=[], yticks=[])
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, fontsize=8, frameon=False)
    return plotted(figure)
