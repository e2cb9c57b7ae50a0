"""Rendered faces: a height map and an albedo for each person, shaded under Yale's 64 lights."""

import numpy as np
from scipy import ndimage

from kmmd.experiments.datasets import yale

PEOPLE = 38
#: Elevations by azimuth, in degrees. Each light also stands mirrored on the other side.
_LIGHTS = {
    0: (0, 20, 45, 90, -20, -35),
    5: (10, -10),
    10: (0, -20),
    15: (20,),
    20: (10, -10, -40),
    25: (0,),
    35: (15, 40, 65, -20),
    50: (0, -40),
    60: (20, -20),
    70: (0, 45, -35),
    85: (20, -20),
    95: (0,),
    110: (15, 40, 65, -20),
    120: (0,),
    130: (20,),
}
LIGHTS = sorted(
    {(side * a, e) for a, heights in _LIGHTS.items() for e in heights for side in (1, -1)}
)
_STEP = 2  # rendered at half size
_Y, _X = np.meshgrid(*(np.linspace(-1, 1, n // _STEP) for n in yale.SHAPE), indexing="ij")


def _face(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Height and albedo."""

    def near(mean: float, sd: float) -> float:
        return mean + sd * float(np.clip(random.normal(), -2, 2))

    def spot(x: float, y: float, width: float, height: float) -> np.ndarray:
        """A bump, and its mirror image."""
        return np.exp(-(((np.abs(_X) - x) / width) ** 2) - ((_Y - y) / height) ** 2)

    def texture(grain: float) -> np.ndarray:
        field = ndimage.gaussian_filter(random.normal(size=_X.shape), grain)
        return field / field.std()

    eye = near(0.48, 0.03), near(-0.45, 0.03)
    nose, mouth = near(0.1, 0.04), near(0.56, 0.04)
    height = np.sqrt(np.maximum(1 - (_X / near(1.3, 0.04)) ** 2 - (_Y / 1.9) ** 2, 0.01))
    height += near(0.3, 0.04) * spot(0, nose, near(0.17, 0.02), near(0.3, 0.03))
    height += 0.05 * spot(0, mouth, 0.35, 0.12) - near(0.12, 0.02) * spot(*eye, 0.26, 0.17)
    height += 0.012 * texture(7)
    albedo = 1 - 0.8 * spot(*eye, near(0.14, 0.015), near(0.06, 0.008))
    albedo *= 1 - near(0.6, 0.12) * spot(eye[0], eye[1] - near(0.24, 0.02), 0.27, near(0.06, 0.01))
    albedo *= 1 - near(0.5, 0.1) * spot(0, mouth, near(0.36, 0.04), near(0.07, 0.012))
    albedo *= 1 - 0.6 * spot(0.11, nose + 0.17, 0.06, 0.035)
    return height, albedo * near(0.75, 0.06) * np.exp(0.09 * texture(3))


def render(people: int = PEOPLE) -> yale.Faces:
    """The same faces at every call, under the file names of the real set."""
    random = np.random.default_rng(0)
    azimuth, elevation = np.radians(LIGHTS).T
    flat = np.cos(elevation)
    # As in the real set, a positive azimuth lights the subject's right: the image's left.
    lights = np.stack([-np.sin(azimuth) * flat, -np.sin(elevation), np.cos(azimuth) * flat], 1)
    names, images = [], []
    for person in range(1, people + 1):
        height, albedo = _face(random)
        down, across = np.gradient(height, _Y[:, 0], _X[0])
        normals = np.stack([-across, -down, np.ones_like(height)])
        shading = np.tensordot(lights, normals / np.linalg.norm(normals, axis=0), 1)
        pixels = 255 * albedo * (0.03 + np.maximum(shading, 0)) + random.normal(0, 2, shading.shape)
        images.append(pixels.clip(0, 255).astype("uint8").repeat(_STEP, 1).repeat(_STEP, 2))
        names += [yale.file_name(person, *light) for light in LIGHTS]
    order = np.argsort(names)
    return yale.Faces(np.array(names)[order], np.concatenate(images)[order], "synthetic")
