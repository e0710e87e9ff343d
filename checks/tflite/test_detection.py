"""Operators that pick boxes."""

import numpy as np
import pytest

from checks.case import Array, Settings
from checks.tflite.model import Model, Quantization, Result, Shape, Tensor
from checks.tflite.references import litert

INDEX, REAL = Result("int32"), Result("float32")
SETTINGS = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 4, "nms_iou_threshold": 0.3}
SETTINGS |= {"nms_score_threshold": 0.25, "y_scale": 10, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}


def detections(file: bytes, feeds: list[Array], outputs: int) -> list[Array]:
    """LiteRT's, with zeros in the slots that it leaves unwritten."""
    results = litert(file, feeds, outputs)
    for first in range(0, outputs, 4):
        for result in results[first : first + 3]:
            result[0, int(results[first + 3][0]) * result.shape[1] // SETTINGS["max_detections"] :] = 0
    return results


def detector_inputs(m: Model, dtype: str, boxes: range, columns: int) -> list[Tensor]:
    """Quantized scores have many ties. The boxes have two key points each."""

    def tensor(extents: list[int | range], low: float, high: float) -> Tensor:
        if dtype == "uint8":
            return m.open(extents, dtype, Quantization((high - low) / 256, round(256 * low / (low - high))))
        return m.open(extents, values=lambda shape: m.rng.uniform(low, high, shape))

    return [tensor([1, boxes, 8], -2, 2), tensor([1, boxes, columns], 0, 1), tensor([boxes, 4], 0, 1)]


@pytest.mark.parametrize(("dtype", "columns"), [("float32", 4), ("uint8", 5)])
def test_detection(m, check, dtype, columns):
    inputs = detector_inputs(m, dtype, range(2, 300), columns)
    forms = [{"nms_iou_threshold": 1e-6}, {"use_regular_nms": True, "detections_per_class": 2}]
    if dtype == "float32":  # The order of several equal classes is not defined.
        forms += [{"max_classes_per_detection": 3, "nms_score_threshold": 0.98}]
    else:
        forms += [{"use_regular_nms": True, "nms_score_threshold": 255 / 256}]
    for form in forms:
        m.output(*m.op_many("TFLite_Detection_PostProcess", inputs, SETTINGS | form, [REAL] * 4))
    check(m, detections)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"num_classes": 2}, "do not fit 9 boxes and 2 classes"), ({"h_scale": None}, "h_scale is missing")],
)
def test_wrong_options_of_a_detection_are_refused(m, refused, change, cause):
    inputs = [m.input((1, 9, 4)), m.input((1, 9, 5)), m.input((9, 4))]
    m.output(*m.op_many("TFLite_Detection_PostProcess", inputs, SETTINGS | change, [REAL] * 4))
    refused(m, cause)


@pytest.mark.parametrize("source", ["constant", "feed"])
def test_non_max_suppression(m, check, source):
    def corners(shape: Shape) -> Array:
        return m.rng.uniform(0, 4, shape)

    boxes, scores = m.open((range(1, 200), 4), values=corners), m.open((range(1, 200),))

    def inputs(most: int, *numbers: float) -> list[Tensor]:
        return [boxes, scores, m.ints(most), *(getattr(m, source)(np.array(number, "float32")) for number in numbers)]

    for setting in [(150, 0.2, -1), (4, 0, 0)]:
        m.output(*m.op_many("NON_MAX_SUPPRESSION_V4", inputs(*setting), None, [INDEX, INDEX]))
    for setting in [(9, 0.4, 0.5, 0), (150, 0.7, -np.inf, 0.3), (30, 1, 0.4, 0.1)]:
        m.output(*m.op_many("NON_MAX_SUPPRESSION_V5", inputs(*setting), None, [INDEX, REAL, INDEX]))
    check(m, litert)


def test_a_number_of_picks_that_is_data(m, check):
    settings = [m.feed(np.array(20, "int32")), *(m.constant(np.array(x, "float32")) for x in (0.1, 0, 0))]
    m.output(
        *m.op_many("NON_MAX_SUPPRESSION_V5", [m.input((12, 4)), m.input((12,)), *settings], None, [INDEX, REAL, INDEX])
    )
    check(m, litert, Settings(flags=["--bound=30"]))
