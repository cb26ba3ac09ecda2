"""What the tests of evaluation share."""

import numpy as np
from PIL import Image

import lungkit as lk

BRAINS = lk.load_cohort("brain_t1c")


def threshold(image):
    return image > 0.5


def get_summary_row(report, method):
    """Return the first row of a method in the report's summary."""
    return report.summary[report.summary.method == method].iloc[0]


def write_cohort(directory, **subdirectories):
    """Write each dict of 8-bit arrays to its subdirectory as PNG files; return `directory`."""
    for subdirectory, arrays in subdirectories.items():
        (directory / subdirectory).mkdir(parents=True)
        for name, array in arrays.items():
            Image.fromarray(np.uint8(array)).save(directory / subdirectory / f"{name}.png")
    return directory


def write_damaged_model(path, kind):
    """Write a copy of the shipped model that lacks its first array; return `path`."""
    model = lk.data.load_model(kind)
    lk.data.save_model(path, dict(list(model.arrays.items())[1:]), model.card)
    return path
