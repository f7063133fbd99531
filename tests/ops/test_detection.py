import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op, constant


def bin_matrix(start, end, bins, size, sampling_ratio):
    samples = sampling_ratio if sampling_ratio > 0 else max(int(np.ceil(abs(end - start) / bins)), 1)
    positions = start - 0.5 + (np.arange(bins * samples) + 0.5) * (end - start) / (bins * samples)
    weights = np.stack([np.interp(positions, np.arange(size), unit) for unit in np.eye(size)], 1)
    weights[(positions < -1) | (positions > size)] = 0
    return weights.reshape(bins, samples, size).mean(1)


def roi_align(x, boxes, output_size, spatial_scale=(1, 1), sampling_ratio=-1, channel_last=False):
    x = np.moveaxis(x, -1, 1) if channel_last else x
    y = np.zeros((len(boxes), x.shape[1], *output_size))
    for i, box in enumerate(boxes):
        rows = bin_matrix(*box[2::2] * spatial_scale[0], output_size[0], x.shape[2], sampling_ratio)
        columns = bin_matrix(*box[1::2] * spatial_scale[1], output_size[1], x.shape[3], sampling_ratio)
        y[i] = rows @ x[int(box[0])] @ columns.T
    return np.moveaxis(y, 1, -1) if channel_last else y


IMAGES = (2, 3, 7, 9)
# Inside, across every edge, reversed, and a point.
BOXES = np.array(
    [[1, 1.2, 0.7, 7.9, 5.1], [0, -4.1, -3.3, 14.2, 11.7], [1, 6.3, 5.2, 1.1, 2.4], [0, 2, 3, 2, 3]]
)


def aligned(shape, boxes, **arguments):
    return Case(F.roi_align, roi_align, [shape, constant(boxes)], output_size=(2, 3), **arguments)


def refused_box(box, pattern):
    return Rejects(F.roi_align, [IMAGES, np.array([box], float)], RuntimeError, pattern, output_size=(2, 2))


# Three boxes in a row, of which only neighbours overlap, by 1/3; and one that is too weak.
CENTRES = np.array([[0, 0, 2, 2], [1, 0, 2, 2], [2, 0, 2, 2], [9, 9, 2, 2]], float)
CORNERS = np.array([[-1, -1, 1, 1], [1, 2, -1, 0], [-1, 1, 1, 3], [8, 8, 10, 10]], float)
SCORES = np.array([[0.9, 1, 0.5], [0.8, 1, 1], [0.7, 1, 0.1], [0.2, 1, 1]])


def detections(expected, **arguments):
    x = np.hstack([CENTRES, SCORES])[None]
    reference = np.hstack([CENTRES, expected])[None]
    return Case(F.nms_detection2d, lambda x, **_: reference, [x], order=0, thresh=0.3, nms=0.3, **arguments)


def picks(boxes, expected, **arguments):
    scores = np.array([[[0.9, 0.8, 0.7, 0.2], [0.5, 0.8, np.nan, 0.6]]])
    reference = np.array(expected, int).reshape(-1, 3)
    arguments |= {"order": 0, "iou_threshold": 0.3, "score_threshold": 0.5}
    return Case(F.onnx_non_max_suppression, lambda *_, **__: reference, [boxes[None], scores], **arguments)


CASES = {
    "roi_align": aligned(IMAGES, BOXES),
    "roi_align-scaled": aligned(IMAGES, BOXES, spatial_scale=(0.5, 1.25), sampling_ratio=2),
    "roi_align-channel-last": aligned((2, 7, 9, 19), BOXES, channel_last=True),
    "roi_align-threads": aligned((2, 300, 4, 4), BOXES, order=1),
    "roi_align-no-boxes": aligned(IMAGES, BOXES[:0]),
    "roi_align-vast-box": Case(
        F.roi_align,
        lambda *_, **__: np.zeros((1, 3, 1, 1)),
        [IMAGES, np.array([[0, -1e20, -1e20, 1e20, 1e20]])],
        output_size=(1, 1),
        order=0,
    ),
    "nms_detection2d": detections([[0.9, 0.9, 0], [0.8, 0, 0.8], [0.7, 0.7, 0], [0, 0, 0]]),
    "nms_detection2d-by-objectness": detections(
        [[0.9, 0.9, 0.45], [0, 0, 0], [0.7, 0.7, 0], [0, 0, 0]], nms_per_class=False
    ),
    "onnx_non_max_suppression": picks(
        CORNERS, [[0, 0, 0], [0, 0, 2], [0, 1, 1], [0, 1, 3]], max_output_boxes_per_class=9
    ),
    "onnx_non_max_suppression-centres": picks(
        CENTRES, [[0, 0, 0], [0, 1, 1]], center_point_box=1, max_output_boxes_per_class=1
    ),
    "onnx_non_max_suppression-none": picks(CORNERS, []),
    "roi_align-no-such-image": refused_box([2, 0, 0, 1, 1], r"roi_align: boxes\[0\] .* below 2, got 2"),
    "roi_align-nan": refused_box([0, 0, np.nan, 1, 1], r"must be finite"),
    "roi_align-no-index": refused_box([0, 0, 1, 1], r"\(count, 5\)"),
    "nms_detection2d-short-rows": Rejects(F.nms_detection2d, [(1, 3, 4)], RuntimeError, r"5 \+ classes"),
    "onnx_non_max_suppression-other-count": Rejects(
        F.onnx_non_max_suppression, [(1, 3, 4), (1, 2, 5)], RuntimeError, r"scores must have"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
