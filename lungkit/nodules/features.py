"""Step 4: sixty features of each candidate. The paper lists none; this list is lungkit's own.

Every function measures all candidates at once, on stacks of patches. The *region* is the mask,
the *rim* a thin band along its border, and the *ring* the lung just outside it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from lungkit.data import Image, Mask
from lungkit.filters import blur
from lungkit.nodules.candidates import (
    EXPECTED_RADIUS,
    OFFSETS,
    RADII,
    Candidates,
    Outlines,
    compute_curvatures,
    extract_patches,
    remove_slope,
)
from lungkit.nodules.chest import PreparedRadiograph

Columns = dict[str, NDArray[np.floating]]


def _describe_on_both_images(**descriptions: str) -> dict[str, str]:
    return {
        f"{prefix}_{name}": f"{description}, on the {image}"
        for prefix, image in (("film", "radiograph"), ("soft", "soft-tissue image"))
        for name, description in descriptions.items()
    }


#: Family -> feature name -> description.
FEATURE_FAMILIES = {
    "shape": {
        "diameter": "diameter of a disk of the region's area, in mm",
        "best_size": "size at which the enhancement is strongest, in mm",
        "circularity": "fraction of the region inside a centered disk of equal area",
        "compactness": "area over squared border length",
        "elongation": "1 minus short axis over long axis",
        "irregularity": "coefficient of variation of the border's distance from the centroid",
        "off_center": "distance from the peak to the centroid, in radii",
        "basins": "number of basins merged",
        "isolation": "fraction of the rough region that was kept",
        "attachment": "fraction of the border that touches a rejected basin",
    },
    "gray level": _describe_on_both_images(
        mean="mean of the region",
        spread="standard deviation of the region",
        highest="maximum of the region",
        lowest="minimum of the region",
        roughness="strength of the finest detail in the region",
    ),
    "contrast": _describe_on_both_images(
        contrast="region minus ring",
        core_contrast="core minus ring",
        separation="contrast over the standard deviation of region and ring",
        weakest_side="core minus the brightest of eight sectors around it",
        unevenness="standard deviation of the eight sectors",
        clutter="standard deviation of the ring",
        ball_match="correlation with the projection of a sphere",
    ),
    "gradient convergence": _describe_on_both_images(
        convergence="mean cosine between the gradient and the direction to the center",
        rim_convergence="the same cosine on the rim alone",
        radial_share="fraction of the gradient's strength that points to the center",
        edge_strength="inward gradient on the rim",
        coherence="how far the gradients share one axis, as along a rib",
    ),
    "curvature": {
        "enhancement": "height of the enhancement's peak",
        "rank": "logarithm of the peak's rank in its radiograph",
        **_describe_on_both_images(
            flattest="curvature of the core in its flattest direction",
            steepest="curvature of the core in its steepest direction",
            shape_index="mean shape in the region, from 1 (dome) to -1 (bowl)",
        ),
    },
    "overlap with ribs": {
        "bone_cover": "fraction of the region that lies on bone",
        "bone_contrast": "region minus ring, on the bone image",
        "bone_edges": "strength of bone edges on the rim",
        "bone_convergence": "inward gradient on the rim, on the bone image",
    },
    "position": {
        "depth": "distance to the lungs' border, in mm",
        "height": "from 0 at the apex to 1 at the base",
        "side": "from 0 at the midline to 1 at the chest wall",
        "outside": "fraction of the surroundings that is not lung",
    },
}
#: Feature name -> description, in the order of the columns of `measure_features`.
FEATURES = {name: text for family in FEATURE_FAMILIES.values() for name, text in family.items()}

_EPSILON = 1e-3
_CORE = RADII <= EXPECTED_RADIUS / 2
_DISK = RADII <= 1.5 * EXPECTED_RADIUS
_INWARD = -OFFSETS / np.maximum(RADII, 1)
_OCTANT = np.round(np.arctan2(OFFSETS[0], OFFSETS[1]) * 4 / np.pi) % 8
_SECTORS = [(k == _OCTANT) & (np.abs(RADII - 1.4 * EXPECTED_RADIUS) < 2.5) for k in range(8)]
_SPHERE = np.sqrt(np.clip(1 - (RADII / (1.1 * EXPECTED_RADIUS)) ** 2, 0, None))


def measure_features(
    chest: PreparedRadiograph, candidates: Candidates, outlines: Outlines
) -> Image:
    """Return one row per candidate and one column per entry of `FEATURES`."""
    film, soft, depth = (
        extract_patches(image, candidates.points, outlines.pixel_mm)
        for image in (chest.film, chest.soft, chest.depth)
    )
    region, in_lungs = outlines.regions, depth > 0
    rim = _dilate(region, 1) & _dilate(~region, 1)
    ring = _dilate(region, 5) & ~_dilate(region, 1) & in_lungs
    at_peaks = tuple(candidates.points.astype(int).T)
    height, side = chest.position()

    columns = {
        **_measure_shape(outlines),
        **_measure_bone_overlap(film - soft, region, rim, ring),
        "best_size": candidates.diameters,
        "enhancement": candidates.strengths,
        "rank": np.log1p(np.arange(len(candidates))),
        "depth": chest.depth[at_peaks],
        "height": height[at_peaks],
        "side": side[at_peaks],
        "outside": 1 - in_lungs.mean(axis=(1, 2)),
    }
    for prefix, patches in (("film", film), ("soft", soft)):
        detrended = remove_slope(patches, in_lungs)
        measured = {
            **_measure_intensity(patches, region),
            **_measure_contrast(detrended, region, ring),
            **_measure_convergence(detrended, rim),
            **_measure_curvature(detrended, region),
        }
        columns |= {f"{prefix}_{name}": values for name, values in measured.items()}
    return np.column_stack([columns[name] for name in FEATURES]).astype(np.float32)


def _measure_shape(outlines: Outlines) -> Columns:
    """Measure the size and roundness of the regions, and how many basins they kept."""
    region, rough = outlines.regions, outlines.basins > 0
    border = region & _dilate(~region, 1)
    area = region.sum(axis=(1, 2))
    radius = np.sqrt(area / np.pi)
    centroid = [_masked_mean(axis, region) for axis in OFFSETS]
    row, col = (axis - mean[:, None, None] for axis, mean in zip(OFFSETS, centroid, strict=True))
    distance = np.hypot(row, col)
    anisotropy = _compute_anisotropy(row, col, region)
    return {
        "diameter": outlines.diameters,
        "circularity": _masked_mean(distance <= radius[:, None, None], region),
        "compactness": 4 * np.pi * area / border.sum(axis=(1, 2)) ** 2,
        "elongation": 1 - np.sqrt((1 - anisotropy) / (1 + anisotropy)),
        "irregularity": _masked_std(distance, border) / _masked_mean(distance, border),
        "off_center": np.hypot(*centroid) / radius,
        "basins": np.array(
            [len(np.unique(b[r])) for b, r in zip(outlines.basins, region, strict=True)], float
        ),
        "isolation": _masked_mean(region, rough),
        "attachment": _masked_mean(_dilate(rough & ~region, 1), border),
    }


def _measure_intensity(patches: Image, region: Mask) -> Columns:
    """Measure the intensities inside the regions."""
    return {
        "mean": _masked_mean(patches, region),
        "spread": _masked_std(patches, region),
        "highest": patches.max(axis=(1, 2), where=region, initial=-np.inf),
        "lowest": patches.min(axis=(1, 2), where=region, initial=np.inf),
        "roughness": _masked_std(patches - blur(patches, 2), region),
    }


def _measure_contrast(patches: Image, region: Mask, ring: Mask) -> Columns:
    """Measure how far the regions exceed their surroundings in intensity."""
    core, around, clutter = (
        _masked_mean(patches, _CORE),
        _masked_mean(patches, ring),
        _masked_std(patches, ring),
    )
    contrast = _masked_mean(patches, region) - around
    sectors = np.stack([patches[:, sector].mean(axis=1) for sector in _SECTORS])
    sphere = (_SPHERE - _SPHERE[_DISK].mean()) / _SPHERE[_DISK].std()
    return {
        "contrast": contrast,
        "core_contrast": core - around,
        "separation": contrast / (np.hypot(_masked_std(patches, region), clutter) + _EPSILON),
        "weakest_side": core - sectors.max(axis=0),
        "unevenness": sectors.std(axis=0),
        "clutter": clutter,
        "ball_match": _masked_mean(patches * sphere, _DISK)
        / (_masked_std(patches, _DISK) + _EPSILON),
    }


def _measure_convergence(patches: Image, rim: Mask) -> Columns:
    """Measure how well the gradients point to the center."""
    d_row, d_col, magnitude, inward = _compute_gradients(patches)
    cosine = inward / (magnitude + _EPSILON)
    return {
        "convergence": _masked_mean(cosine, _DISK),
        "rim_convergence": _masked_mean(cosine, rim),
        "radial_share": _masked_mean(inward, _DISK) / (_masked_mean(magnitude, _DISK) + _EPSILON),
        "edge_strength": _masked_mean(inward, rim),
        "coherence": _compute_anisotropy(d_row, d_col, _DISK),
    }


def _measure_curvature(patches: Image, region: Mask) -> Columns:
    """Measure whether the intensities form a dome or a ridge."""
    flattest, steepest = compute_curvatures(patches, EXPECTED_RADIUS / 2)
    shape_index = np.arctan2(steepest + flattest, steepest - flattest) * 2 / np.pi
    return {
        "flattest": _masked_mean(flattest, _CORE),
        "steepest": _masked_mean(steepest, _CORE),
        "shape_index": _masked_mean(shape_index, region),
    }


def _measure_bone_overlap(bone: Image, region: Mask, rim: Mask, ring: Mask) -> Columns:
    """Measure how much of each candidate the suppressed bone accounts for."""
    _, _, magnitude, inward = _compute_gradients(bone)
    return {
        "bone_cover": _masked_mean(bone > 0.1, region),
        "bone_contrast": _masked_mean(bone, region) - _masked_mean(bone, ring),
        "bone_edges": _masked_mean(magnitude, rim),
        "bone_convergence": _masked_mean(inward, rim),
    }


def _compute_gradients(patches: Image) -> tuple[Image, Image, Image, Image]:
    """Return the gradient's two components, its magnitude and its component toward the center."""
    d_row, d_col = np.asarray(np.gradient(blur(patches, 1.5), axis=(1, 2)))
    return d_row, d_col, np.sqrt(d_row**2 + d_col**2), d_row * _INWARD[0] + d_col * _INWARD[1]


def _compute_anisotropy(row: Image, col: Image, mask: Mask) -> Image:
    """Return 0 for vectors in all directions, up to 1 for vectors along one axis."""
    rr, cc, rc = (
        _masked_mean(row * row, mask),
        _masked_mean(col * col, mask),
        _masked_mean(row * col, mask),
    )
    return np.hypot(rr - cc, 2 * rc) / (rr + cc + _EPSILON**2)


def _dilate(masks: Mask, radius: int) -> Mask:
    return np.asarray(ndi.maximum_filter(masks, 2 * radius + 1, axes=(1, 2)))


def _masked_mean(values: Image | Mask, mask: Mask) -> Image:
    count = np.maximum(mask.sum(axis=(-2, -1), dtype=np.float32), 1)
    return np.asarray((values * mask).sum(axis=(-2, -1), dtype=np.float32) / count)


def _masked_std(values: Image, mask: Mask) -> Image:
    return np.sqrt(_masked_mean((values - _masked_mean(values, mask)[:, None, None]) ** 2, mask))
