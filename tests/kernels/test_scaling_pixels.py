"""Scaled pixels are those of OpenCV."""

import cv2
import numpy as np

from shardsmith.kernels import scaling


def test_any_box_is_scaled_as_opencv_does_and_only_its_target_is_written():
    random = np.random.default_rng(0)
    for _ in range(600):
        height, width, rows, columns = random.integers(1, random.choice([4, 16, 300]), 4).tolist()
        if not scaling.can_scale(height, width, rows, columns):
            continue
        images = random.integers(0, 256, (2, height + 2, width + 3, 3), np.uint8)[:, 2:, 3:]
        canvas, flip = np.full((2, rows + 2, columns + 2, 3), 7, np.uint8), bool(random.integers(2))
        size = len(scaling.scratch_for(width, columns))
        scaling.scale_images(images, canvas[:, 1:-1, 1:-1], flip, (scratch := np.full(size + 64, 9, np.uint8))[:size])
        expected = np.array([cv2.resize(each, (columns, rows)) for each in images])[:, :, :: -1 if flip else 1]
        expected = np.pad(expected, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=7)
        np.testing.assert_allclose(canvas, expected, atol=1)  # OpenCV rounds in other ways on ARM
        assert (scratch[size:] == 9).all()
