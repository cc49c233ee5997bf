"""Made-up picture files, and the fixtures of tests that find faces."""

import csv
import io
import os

import numpy as np
import pytest
from PIL import Image

from fewface.readers.opencv import cv2

needs_detector = pytest.mark.skipif(not os.environ.get("FEWFACE_DETECTOR"), reason="needs FEWFACE_DETECTOR")


def pixels(seed, size=48):
    return np.random.default_rng(seed).integers(0, 256, (size, size), dtype=np.uint8)


def save(path, image=0, **settings):
    """`image` is an array, or a seed for one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(image) if isinstance(image, int) else image).save(path, **settings)
    return path


def fill(root, *names):
    """A different picture under each name. They are PNG whatever the name says, so no pixel changes."""
    for seed, name in enumerate(names):
        save(root / name, seed, format="PNG")
    return root


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def save_faces(root, faces):
    for row, (image, label) in enumerate(zip(faces.images, faces.text("label"), strict=True)):
        save(root / label / f"{row}.png", image[0].numpy())
    return root


def save_video(path, frames, rate=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR if frame.ndim == 2 else cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def portrait(shared, name="neutral_front/001_03.jpg", side=300):
    return np.asarray(Image.open(shared / "london" / name).resize((side, side)))


def scene(*placed, shape=(360, 640)):
    """Each (picture, x) on a plain wall."""
    wall = np.full((*shape, 3), 225, np.uint8)
    for picture, x in placed:
        wall[20 : 20 + picture.shape[0], x : x + picture.shape[1]] = picture
    return wall


def table(faces, *columns):
    return list(zip(*(faces.columns[name].tolist() for name in columns), strict=True))


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))
