"""`read_scan` on the common formats. It calls their usual readers, so there is no baseline."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK

from benchmarks.harness import Row
from lungkit.data import load_sample, read_scan, resize


def build_rows(size: int) -> Iterator[Row]:
    levels = (resize(load_sample("film").pixels, (size, size)) * 4095).astype(np.uint16)
    with TemporaryDirectory() as directory:
        for suffix in (".dcm", ".png", ".nii.gz", ".nrrd", ".mha"):
            path = Path(directory, f"film{suffix}")
            SimpleITK.WriteImage(SimpleITK.GetImageFromArray(levels), path)
            yield Row(f"read_scan, 12-bit {suffix}", partial(read_scan, path), {})
