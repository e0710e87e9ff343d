"""The operators other than trees, over their attributes."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def test_every_operator_has_a_test():
    here = Path(__file__).parent
    table = (here.parents[1] / "docs/operators.md").read_text().split("## ai.onnx.ml")[1].split("\n## ")[0]
    listed = set(re.findall(r"^\| (\w+) \| \d", table, re.MULTILINE))
    assert listed
    assert listed <= {name for path in here.glob("test_*.py") for name in re.findall(r'"(\w+)"', path.read_text())}


def test_linear_models(g, agrees):
    x, whole = g.rows("x", g.normal(40, 4)), g.rows("whole", g.integers(-3, 3, 40, 4, dtype=np.int64))
    for transform in TRANSFORMS:
        common = {"post_transform": transform, "coefficients": g.floats(3, 4), "intercepts": g.floats(3)}
        g.ml("LinearClassifier", x, outputs=2, classlabels_ints=[5, 1, 8], **common)
        g.ml("LinearClassifier", whole, outputs=2, classlabels_strings=["a", "b", "c"], multi_class=1, **common)
        g.ml("LinearRegressor", x, targets=3, **common)
    g.ml("LinearClassifier", x, outputs=2, classlabels_ints=[5, 1], coefficients=g.floats(4), intercepts=[0.3])
    g.ml("LinearRegressor", x, coefficients=g.floats(4))
    g.ml("LinearRegressor", x, coefficients=[0.1, 0.0, 0.0, 0.05], intercepts=[0.5], post_transform="PROBIT")
    agrees(g.model(), g.feeds, names="abc", atol=1e-4)


@pytest.mark.parametrize("counts", [[3, 2], [2, 3, 1, 4]], ids=["two", "four"])
def test_support_vector_classifiers(g, agrees, counts):
    x, classes = g.rows("x", g.normal(40, 4)), len(counts)
    pairs = classes * (classes - 1) // 2
    forms = [*itertools.product(KERNELS, ["NONE"], [False, True]), ("RBF", "LOGISTIC", False), ("RBF", "SOFTMAX", True)]
    for kernel, transform, has_chances in forms:
        g.ml(
            "SVMClassifier", x, outputs=2, classlabels_ints=[6, 2, 9, 4][:classes], vectors_per_class=counts,
            kernel_type=kernel, kernel_params=[0.3, 0.5, 3.0], support_vectors=g.floats(sum(counts), 4),
            coefficients=g.floats(classes - 1, sum(counts)), rho=g.floats(pairs), post_transform=transform,
            **({"prob_a": g.floats(pairs), "prob_b": g.floats(pairs)} if has_chances else {}),
        )  # fmt: skip
    g.ml("SVMClassifier", x, outputs=2, classlabels_strings=["a", "b", "c"], coefficients=g.floats(3, 4), rho=[0.2],
         kernel_params=[0.0, 0.0, 0.0])  # fmt: skip
    agrees(g.model(), g.feeds, names="abc", atol=1e-4)


def test_support_vector_regressors(g, agrees):
    x, far = g.rows("x", g.normal(40, 4)), g.rows("far", g.normal(40, 4) + 1000)
    common = {"n_supports": 5, "kernel_params": [0.3, -0.5, 2.0], "coefficients": g.floats(5), "rho": [0.2]}
    for kernel, one_class in itertools.product(KERNELS, [0, 1]):
        g.ml("SVMRegressor", x, kernel_type=kernel, one_class=one_class, support_vectors=g.floats(5, 4), **common)
    g.ml("SVMRegressor", far, kernel_type="RBF", support_vectors=(g.normal(20) + 1000).tolist(), **common)
    g.ml("SVMRegressor", x, coefficients=g.floats(4), rho=[1.0], kernel_params=[0.0, 0.0, 0.0])
    agrees(g.model(), g.feeds, atol=1e-4)


def test_features(g, agrees):
    values = g.integers(-2, 2, 40, 3)
    values[1], values[2] = 0, -1
    x, whole = g.rows("x", values), g.rows("whole", values.astype(np.int64))
    double, deep = g.rows("double", values.astype(np.float64) / 3), g.rows("deep", g.normal(40, 2, 3))
    holes = g.rows("holes", np.where(values == 1, np.nan, values))
    for given in (x, whole, double):
        g.ml("Scaler", given, offset=g.floats(3), scale=g.floats(3))
        g.ml("Scaler", given, offset=[1.5], scale=[0.1])
        g.ml("ArrayFeatureExtractor", given, g.const([[2, 0], [0, 1]], np.int64))
        for norm in ("MAX", "L1", "L2"):
            g.ml("Normalizer", given, norm=norm)
    g.ml("ArrayFeatureExtractor", deep, g.ints(1))
    g.ml("ArrayFeatureExtractor", g.weight(5), g.op("Abs", whole))
    g.ml("Binarizer", x)
    g.ml("Binarizer", deep, threshold=-0.5)
    g.ml("Imputer", holes, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan)
    g.ml("Imputer", holes, imputed_value_floats=[7.0], replaced_value_float=-1.0)
    g.ml("Imputer", whole, imputed_value_int64s=[7, 8, 9], replaced_value_int64=2)
    g.ml("FeatureVectorizer", x, deep, holes, inputdimensions=[2, 6, 4])
    g.ml("ZipMap", x, classlabels_int64s=[1, 5, 6])
    g.ml("ZipMap", x, classlabels_strings=["a", "b", "c"])
    agrees(g.model(), g.feeds)


def test_encoders(g, agrees):
    g.version = 4
    whole = g.rows("whole", g.integers(-20, 20, 40, 3, dtype=np.int64))
    x = g.rows("x", g.rng.choice([-1.5, -0.0, 0, 1, 2.5, np.inf, np.nan], (40, 3)).astype(np.float32))
    for count in (1, 2, 7, 32):
        keys = g.rng.permutation(np.arange(-20, 20))[:count].tolist()
        g.ml("LabelEncoder", whole, keys_int64s=keys, values_floats=g.floats(count))
        g.ml("LabelEncoder", whole, keys_int64s=keys, values_int64s=list(range(count)), default_int64=99)
        g.ml("OneHotEncoder", whole, cats_int64s=keys)
    g.ml("OneHotEncoder", x, cats_int64s=[2, 0, -1])
    g.ml("OneHotEncoder", whole, cats_int64s=list(range(-20, 21)), zeros=0)
    g.ml("LabelEncoder", x, keys_floats=[2.5, np.nan, 0.0, -1.5], values_int64s=[1, 2, 3, 4])
    keys, values, default = (numpy_helper.from_array(np.array(a)) for a in ([3, -4], [0.1, 0.2], [7.0]))
    g.ml("LabelEncoder", whole, keys_tensor=keys, values_tensor=values, default_tensor=default)
    g.ml("LabelEncoder", whole, keys_int64s=[5, -2], values_strings=["a", "b"], default_string="other")
    g.ml("CategoryMapper", whole, cats_int64s=[5, -2], cats_strings=["a", "b"], default_string="other")
    agrees(g.model(), g.feeds, names=["a", "b", "other"])
