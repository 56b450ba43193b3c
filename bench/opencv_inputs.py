"""How a peer makes its networks' inputs on the CPU, with OpenCV."""

import cv2
import numpy as np


def crop_fundus(image):
    """Find the lit part of an OpenCV image on a thumbnail."""
    step = max(1, len(image) // 128)
    lit = cv2.cvtColor(image[::step, ::step], cv2.COLOR_BGR2GRAY) > 10
    x, y, width, height = (step * value for value in cv2.boundingRect(lit.view(np.uint8)))
    return image[y : y + height, x : x + width]


def squares(image, nets):
    """Each network's 8-bit square. The largest is resized and then padded, and gives the rest."""
    crop, (side, *smaller) = crop_fundus(image), sorted({n.preprocess.side for n in nets})[::-1]
    scale = side / max(crop.shape)
    height, width = round(crop.shape[0] * scale), round(crop.shape[1] * scale)
    top, left = (side - height) // 2, (side - width) // 2
    made = {side: np.zeros((side, side, 3), np.uint8)}
    made[side][top : top + height, left : left + width] = cv2.resize(
        crop, (width, height), interpolation=cv2.INTER_AREA
    )
    for each in smaller:
        made[each] = cv2.resize(made[side], (each, each), interpolation=cv2.INTER_AREA)
    return [made[net.preprocess.side] for net in nets]


def tensors(image, nets):
    """Each network's normalised NCHW input, from a BGR image."""
    made = {}
    for net, square in zip(nets, squares(image, nets), strict=True):
        if (wanted := net.preprocess) not in made:
            mean = [255 * value for value in wanted.mean]
            made[wanted] = cv2.dnn.blobFromImage(square, 1 / 255, mean=mean, swapRB=True)
            made[wanted] /= np.float32(wanted.std)[:, None, None]
    return [made[net.preprocess] for net in nets]
