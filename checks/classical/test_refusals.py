"""Nodes that make no sense get a message that names the cause."""

import numpy as np
import pytest

from checks.case import write_tensors
from checks.command import castnet, execute

STUMP = {
    "n_targets": 1, "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.5, 0.0, 0.0], "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0], "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}  # fmt: skip
TREES = "TreeEnsembleRegressor"
BAD = [
    (TREES, STUMP | {"nodes_truenodeids": [0, 0, 0]}, "cycle"),
    (TREES, STUMP | {"nodes_truenodeids": [7, 0, 0]}, "no node 7"),
    (TREES, STUMP | {"nodes_nodeids": [0, 1, 1]}, "same number"),
    (TREES, STUMP | {"nodes_featureids": [2, 0, 0]}, "read 3 features"),
    (TREES, STUMP | {"nodes_featureids": [-1, 0, 0]}, "features"),
    (TREES, STUMP | {"nodes_values": [0.5]}, '"nodes_values" has 1 entries'),
    (TREES, STUMP | {"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "means nothing"),
    (TREES, STUMP | {"target_ids": [0, 1]}, "no target 1"),
    (TREES, STUMP | {"n_targets": 2**62}, "limit"),
    (TREES, STUMP | {"base_values": [1.0, 2.0]}, "2 base values"),
    ("LinearRegressor", {"coefficients": [1.0, 2.0, 3.0]}, "for 3 features"),
    ("LinearRegressor", {"coefficients": [1.0, 2.0], "targets": 0}, "at least one"),
    ("LinearClassifier", {"coefficients": [1.0, 2.0]}, "list its classes"),
    ("SVMRegressor", {"coefficients": [1.0], "n_supports": 2**40, "rho": [0.0]}, "too large"),
    ("SVMClassifier", {"classlabels_ints": [0, 1], "vectors_per_class": [2**62] * 2, "rho": [0.0]}, "do not fill"),
    ("Scaler", {"offset": [1.0, 2.0, 3.0]}, "for 3 features"),
    ("ZipMap", {"classlabels_strings": ["a"]}, "1 classes"),
    ("LabelEncoder", {"keys_strings": ["a"], "values_int64s": [1]}, "no strings"),
    ("OneHotEncoder", {"cats_int64s": [1, 2], "zeros": 0}, "value"),
    ("DictVectorizer", {}, 'DictVectorizer of the domain "ai.onnx.ml"'),
]


@pytest.mark.parametrize(("op_type", "attributes", "cause"), BAD, ids=[f"{op}-{cause}" for op, _, cause in BAD])
def test_a_bad_node_is_refused(g, tmp_path, op_type, attributes, cause):
    g.ml(op_type, g.input("x", np.zeros((3, 2), np.float32)), **attributes)
    g.save(tmp_path / "model.onnx")
    write_tensors(tmp_path, "input", g.feeds.items())
    done = execute(castnet(), "run", tmp_path / "model.onnx", "--inputs", tmp_path, seconds=10)
    assert done.returncode == 1
    assert cause in done.stderr.replace(str(tmp_path), "")
