"""Frames for tests, made and read by Pillow."""

import io

import numpy as np
from PIL import Image


def encoded(pixels, form="JPEG", mode="RGB"):
    Image.fromarray(np.asarray(pixels, np.uint8)).convert(mode).save(data := io.BytesIO(), form, quality=95)
    return data.getvalue()


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def painted(number, height=48, width=64):
    """Red is four times the frame's number, green rises to the right, and blue downwards."""
    down, across = np.mgrid[:height, :width]
    return encoded(np.dstack([np.full_like(down, 4 * number), across * 256 // width, down * 256 // height]))


def numbers_in(frames):
    return [round(np.mean(frame[..., 0]) / 4) for frame in frames]
