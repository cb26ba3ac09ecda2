"""Brain MR clustered by a genetic algorithm, and refined by TLBO, PSO or an SVM."""

from lungkit.tissues.features import (
    bias_field,
    correct_partial_volume,
    distinct_points,
    pixel_features,
    to_picture,
)
from lungkit.tissues.genetic import (
    Evolution,
    Generation,
    crossover,
    genetic_clustering,
    mutate,
    roulette,
)
from lungkit.tissues.lesion import find_lesion, mirror_image
from lungkit.tissues.pipeline import REFINEMENTS, Tissues, cluster_tissues, refine_tissues
from lungkit.tissues.refinement import (
    SeedRegions,
    center_cost,
    memberships,
    refine_centers,
    search_seeds,
    svm_features,
    svm_reassign,
    vote_by_region,
)
from lungkit.tissues.symmetry import PointCloud, principal_axis, reflect
from lungkit.tissues.toys import TOY_SETS, toy_points

__all__ = [
    "REFINEMENTS",
    "TOY_SETS",
    "Evolution",
    "Generation",
    "PointCloud",
    "SeedRegions",
    "Tissues",
    "bias_field",
    "center_cost",
    "cluster_tissues",
    "correct_partial_volume",
    "crossover",
    "distinct_points",
    "find_lesion",
    "genetic_clustering",
    "memberships",
    "mirror_image",
    "mutate",
    "pixel_features",
    "principal_axis",
    "refine_centers",
    "refine_tissues",
    "reflect",
    "roulette",
    "search_seeds",
    "svm_features",
    "svm_reassign",
    "to_picture",
    "toy_points",
    "vote_by_region",
]
