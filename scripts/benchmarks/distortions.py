"""Synthetic images with known distortions, and error measures for the methods that correct them."""

import numpy as np
from skimage.transform import AffineTransform, EuclideanTransform, warp


def misalign_images(
    images: np.ndarray, seed: int = 0, max_shift: float = 3, max_degrees: float = 10
) -> tuple[np.ndarray, np.ndarray]:
    """Translate and rotate each image at random. Return the images and the input-to-output transforms."""
    rng = np.random.default_rng(seed)
    center = EuclideanTransform(translation=(np.array(images.shape[2:0:-1]) - 1) / 2)
    transforms = [
        center.inverse
        + EuclideanTransform(
            rotation=np.radians(rng.uniform(-max_degrees, max_degrees)),
            translation=rng.uniform(-max_shift, max_shift, 2),
        )
        + center
        for _ in images
    ]
    warped = [
        warp(image.astype(float), transform.inverse, order=3, mode="edge")
        for image, transform in zip(images, transforms, strict=True)
    ]
    return np.array(warped), np.array([transform.params for transform in transforms])


def occlude_images(images: np.ndarray, seed: int = 0) -> np.ndarray:
    """Cover 10% of every third image with a square of constant intensity."""
    rng = np.random.default_rng(seed)
    occluded = images.copy()
    side = round((0.1 * images.shape[1] * images.shape[2]) ** 0.5)
    for image in occluded[::3]:
        top, left = (rng.integers(length - side) for length in images.shape[1:3])
        image[top : top + side, left : left + side] = rng.uniform(images.min(), images.max())
    return occluded


def compute_alignment_errors(
    corrections: np.ndarray, distortions: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return each image's mean displacement in pixels, up to one transform common to all images."""
    y, x = np.indices(shape[:2]).reshape(2, -1)
    round_trips = corrections @ distortions
    actual, expected = (
        transforms @ [x, y, np.ones_like(x)] for transforms in (round_trips, np.median(round_trips, axis=0))
    )
    return np.linalg.norm(actual[:, :2] / actual[:, 2:] - expected[:2] / expected[2], axis=1).mean(axis=1)


def make_affine_transform(degrees: float, skew: float) -> np.ndarray:
    return AffineTransform(rotation=np.radians(degrees)).params @ [[1, skew, 0], [0, 1, 0], [0, 0, 1]]


def render_checkerboard(transform: np.ndarray, side: int = 160, square_size: float = 14) -> np.ndarray:
    """Render an antialiased checkerboard under a 3×3 `transform` in centered coordinates."""
    y, x = (np.indices((2 * side, 2 * side)) + 0.5 - side) / 2
    u, v, depth = np.tensordot(np.linalg.inv(transform), [x, y, np.ones_like(x)], 1)
    squares = np.floor(u / depth / square_size + 0.3) + np.floor(v / depth / square_size + 0.1)
    return (squares % 2).reshape(side, 2, side, 2).mean(axis=(1, 3))


def compute_angle_error(corners: np.ndarray, transform: np.ndarray, side: int = 160) -> float:
    """Return the largest angle, in degrees, between an edge of the window and the checkerboard's axes."""
    homogeneous = np.column_stack([corners - (side - 1) / 2, np.ones(4)]) @ np.linalg.inv(transform).T
    x, y = (homogeneous[:, :2] / homogeneous[:, 2:]).T
    points = x + 1j * y
    edges = np.roll(points, -1) - points
    return float(np.abs(np.angle(edges / [1, 1j, -1, -1j], deg=True)).max())


def simulate_video(scene: np.ndarray, frame_count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Move three disks over `scene` (values 0 to 1) under varying illumination.

    Returns the frames and their background.
    """
    rng = np.random.default_rng(seed)
    height, width = scene.shape[:2]
    background = np.multiply.outer(0.85 + 0.15 * np.cos(np.arange(frame_count) / 7), scene)
    frames = background.copy()
    y, x = np.indices((height, width))
    for intensity in (0.0, 1.0, 0.1):
        start, velocity = rng.uniform(0, 1, 2), rng.uniform(0.02, 0.05, 2) * rng.choice([-1, 1], 2)
        for index, frame in enumerate(frames):
            center_y, center_x = (start + index * velocity) % 1 * (height, width)
            frame[np.hypot(y - center_y, x - center_x) < height / 14] = intensity
    return frames, background
