from . import (
    anatomy,
    cohorts,
    data,
    denoising,
    filters,
    kmeans,
    lungs,
    metrics,
    nodules,
    optimizers,
    planting,
    ribs,
    svm,
    teaching,
    tissues,
    tumors,
)
from .cohorts import load_cohort
from .cohorts.evaluation import cross_validate, evaluate
from .data import Scan, load_sample, read_mask, read_scan, read_volume
from .denoising import remove_impulses
from .lungs import segment_lungs
from .nodules import detect_nodules
from .ribs import suppress_ribs
from .tissues import cluster_tissues
from .tumors import segment_tumor

__all__ = [
    "Scan",
    "anatomy",
    "cluster_tissues",
    "cohorts",
    "cross_validate",
    "data",
    "denoising",
    "detect_nodules",
    "evaluate",
    "filters",
    "kmeans",
    "load_cohort",
    "load_sample",
    "lungs",
    "metrics",
    "nodules",
    "optimizers",
    "planting",
    "read_mask",
    "read_scan",
    "read_volume",
    "remove_impulses",
    "ribs",
    "segment_lungs",
    "segment_tumor",
    "suppress_ribs",
    "svm",
    "teaching",
    "tissues",
    "tumors",
]
