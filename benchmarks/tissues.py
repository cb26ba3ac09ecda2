"""The genetic algorithm beside mealpy's, and `cluster_tissues`, on a held-out T1 slice."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from skimage.transform import resize as resize_labels

from benchmarks.harness import Row, list_held_out_cases
from lungkit.data import Floats, Image, resize
from lungkit.metrics.tissues import tissue_dice
from lungkit.tissues import PointCloud, cluster_tissues, distinct_points, genetic_clustering
from lungkit.tissues.pipeline import GENETIC_STEP, GRAIN, Refinement

K, POPULATION, GENERATIONS = 3, 20, 15


def build_rows(size: int) -> Iterator[Row]:
    (case,) = list_held_out_cases("brain_tissue", 1)
    image = resize(case.read_scan().pixels, (size, size))
    truth = resize_labels(case.read_mask(), image.shape, order=0, anti_aliasing=False)
    points, weights, _ = distinct_points(cluster_tissues(image, K).features, GENETIC_STEP)
    cloud = PointCloud(points, weights, grain=GRAIN)
    yield Row(
        f"GA on the Sym-index, K = {K}, {GENERATIONS} generations of {POPULATION}",
        lambda: genetic_clustering(points, weights, n_clusters=K, grain=GRAIN).centers,
        {"mealpy": partial(_run_mealpy, cloud)},
        partial(_compute_fitness, cloud),
        "Sym-index",
    )
    refinements: list[Refinement] = ["tlbo", "svm"]
    for refine in refinements:
        run, quality = partial(_segment_tissues, image, refine), partial(tissue_dice, truth)
        yield Row(f"cluster_tissues, K = {K}, {refine}", run, {}, quality, "Dice")
    yield Row("cluster_tissues, K free", lambda: cluster_tissues(image), {})


def _segment_tissues(image: Image, refine: Refinement) -> NDArray[np.uint8]:
    return cluster_tissues(image, K, refine).labels


def _compute_fitness(cloud: PointCloud, genes: Floats) -> float:
    centers = genes.reshape(K, -1)
    return cloud.sym_index(centers, cloud.assign(centers))


def _run_mealpy(cloud: PointCloud) -> Floats:
    from mealpy import GA, FloatVar

    bounds = FloatVar(np.tile(cloud.points.min(axis=0), K), np.tile(cloud.points.max(axis=0), K))
    problem = {
        "obj_func": partial(_compute_fitness, cloud),
        "bounds": bounds,
        "minmax": "max",
        "log_to": None,
    }
    return np.asarray(GA.BaseGA(GENERATIONS, POPULATION).solve(problem, seed=0).solution)
