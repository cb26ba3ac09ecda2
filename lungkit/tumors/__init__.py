"""Tumor segmentation by a U-Net, or by K-means and marker-controlled watershed."""

from lungkit.cohorts.clicks import central_click, off_center_click
from lungkit.tumors.framing import Frame, frame_slice
from lungkit.tumors.proposals import (
    Outline,
    Proposals,
    measure,
    outline_at,
    prepare,
    propose,
    score,
    vote,
)
from lungkit.tumors.rays import Rays, cast_rays
from lungkit.tumors.search import (
    Weights,
    best_candidate,
    find_candidates,
    find_organ,
    load_weights,
    suggest_clicks,
)
from lungkit.tumors.segmentation import segment_by_kmeans, segment_tumor
from lungkit.tumors.volumes import TumorSize, measure_tumor
from lungkit.tumors.watershed import (
    INSIDE,
    OUTSIDE,
    Flood,
    compute_watershed,
    edge_strength,
    place_markers,
    refine_with_watershed,
)

__all__ = [
    "INSIDE",
    "OUTSIDE",
    "Flood",
    "Frame",
    "Outline",
    "Proposals",
    "Rays",
    "TumorSize",
    "Weights",
    "best_candidate",
    "cast_rays",
    "central_click",
    "compute_watershed",
    "edge_strength",
    "find_candidates",
    "find_organ",
    "frame_slice",
    "load_weights",
    "measure",
    "measure_tumor",
    "off_center_click",
    "outline_at",
    "place_markers",
    "prepare",
    "propose",
    "refine_with_watershed",
    "score",
    "segment_by_kmeans",
    "segment_tumor",
    "suggest_clicks",
    "vote",
]
