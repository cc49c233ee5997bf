"""Any picture as upright 8-bit pixels."""

import io

import numpy as np
from PIL import Image, ImageOps


def open_image(contents: bytes) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(contents)))


def resized(image: Image.Image, size: int, colour: bool) -> np.ndarray:
    pixels = np.asarray(image.convert("RGB" if colour else "L").resize((size, size), Image.Resampling.BILINEAR))
    return pixels.transpose(2, 0, 1) if colour else pixels[None]
