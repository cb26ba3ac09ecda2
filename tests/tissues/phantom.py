"""A phantom of three concentric tissues."""

import numpy as np

RADIUS = np.hypot(*(np.indices((80, 96)) - np.array([40, 48])[:, None, None]))
RINGS = np.select([RADIUS < 14, RADIUS < 26, RADIUS < 36], [1, 3, 2])
PHANTOM = np.array([0, 0.2, 0.5, 0.8])[RINGS]
