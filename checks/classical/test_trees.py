"""Random ensembles, whose thresholds are the very numbers that their inputs hold."""

import itertools

import numpy as np
import pytest
from onnx import helper, numpy_helper

from checks import routes
from checks.case import Case, Settings
from checks.onnx_runtime import run_onnx_runtime

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
NUMBERS = [-np.inf, -2, -0.1, -0.0, 0, 1e-42, 0.1, 1, 2, 3, np.inf]
FEATURES = 5


def features(g, dtype=np.float32):
    numbers = [*NUMBERS, np.nan] if np.dtype(dtype).kind == "f" else range(-2, 4)
    return g.rows(f"x_{np.dtype(dtype)}", g.rng.choice(numbers, (70, FEATURES)).astype(dtype))


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def by_id(g, prefix, leaf, trees=5, modes=MODES, dtype=None):
    """The attributes of the older operators. `leaf` gives a leaf's weight for each target, from its tree's number."""
    nodes, weights = [], []

    def grow(tree, ids, depth):
        own, at = next(ids), len(nodes)
        nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
        if depth == 0 or g.rng.random() < 0.2:
            weights.extend((tree, own, *weight) for weight in leaf(tree).items())
        else:
            test = f"BRANCH_{g.rng.choice(modes)}", g.rng.integers(FEATURES), g.rng.choice(NUMBERS), g.rng.integers(2)
            nodes[at] = (tree, own, *test, grow(tree, ids, depth - 1), grow(tree, ids, depth - 1))
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), 5)
    fields = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in fields.split()] + [
        f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights")
    ]
    columns = [*zip(*nodes, strict=True), *zip(*weights, strict=True)]
    attributes = {name: np.array(column).tolist() for name, column in zip(names, columns, strict=True)}
    for name in ("nodes_values", f"{prefix}_weights") if dtype else ():
        attributes[f"{name}_as_tensor"] = tensor(attributes.pop(name), dtype)
    return attributes


def some_of(g, targets):
    return lambda _: {target: g.rng.normal() for target in g.rng.choice(targets, g.rng.integers(1, 3), replace=False)}


def test_regressors(g, agrees):
    x = features(g)
    for modes in [MODES, *([mode] for mode in MODES)]:
        g.ml("TreeEnsembleRegressor", x, n_targets=1, **by_id(g, "target", lambda _: {0: g.rng.normal()}, 20, modes))
    for aggregate, base in zip(["SUM", "AVERAGE", "MIN", "MAX"] * 2, [None] * 4 + [g.floats(6)] * 4, strict=True):
        # ONNX Runtime drops the base value of a target that no leaf has a say in.
        trees = by_id(g, "target", (lambda _: dict(enumerate(g.floats(6)))) if base else some_of(g, 6), 3)
        g.ml("TreeEnsembleRegressor", x, n_targets=6, aggregate_function=aggregate, base_values=base, **trees)
    for transform in TRANSFORMS:
        trees = by_id(g, "target", lambda tree: {tree % 2: g.rng.uniform(0.05, 0.3)})
        targets = 2 if transform == "PROBIT" else 3
        g.ml("TreeEnsembleRegressor", x, n_targets=targets, post_transform=transform, **trees)
    trees = by_id(g, "target", some_of(g, 2), dtype=np.float64)
    g.ml("TreeEnsembleRegressor", features(g, np.float64), n_targets=2, **trees)
    agrees(g.model(), g.feeds)


def test_classifiers(g, agrees):
    x = features(g)
    for transform, base in zip(TRANSFORMS[:4], [None, g.floats(3)] * 2, strict=True):
        trees = by_id(g, "class", lambda tree: {tree % 3: g.rng.normal()}, 18)
        g.ml("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[7, -1, 3], post_transform=transform,
             base_values=base, **trees)  # fmt: skip
    for dtype in (np.int32, np.int64, np.float64):
        trees = by_id(g, "class", lambda _: dict(enumerate(g.rng.dirichlet([1, 1, 1]))))
        g.ml("TreeEnsembleClassifier", features(g, dtype), outputs=2, classlabels_strings=["c", "a", "b"], **trees)
    agrees(g.model(), g.feeds, names="cab")


def test_two_classes(g, agrees):
    x = features(g)
    forms = [(-1, "NONE"), (-1, "LOGISTIC"), (0, "NONE")]
    for (low, transform), base in itertools.product(forms, [None, [0.1]]):
        trees = by_id(g, "class", lambda _, low=low: {0: g.rng.uniform(low, 1) / 5})
        g.ml("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[4, 9], post_transform=transform,
             base_values=base, **trees)  # fmt: skip
    agrees(g.model(), g.feeds)


@pytest.mark.parametrize("classes", [2, 3])
def test_tied_votes_fall_as_in_onnx_runtime(g, agrees, classes):
    x = features(g)
    for count in (6, 30, 50):

        def vote(_, share=1 / count):
            return {0: share * g.rng.integers(2)} if classes == 2 else {g.rng.integers(3): share}

        trees = by_id(g, "class", vote, count)
        g.ml("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=list(range(classes)), **trees)
    agrees(g.model(), g.feeds, atol=0)


def test_chains_of_categories(g, agrees):
    """LightGBM asks for each category of a set in turn."""
    x = g.rows("x", g.rng.choice([*range(12), 0.5, -1, np.nan], (70, 2)).astype(np.float32))
    for other_feature, tracks in itertools.product([0, 1], repeat=2):
        g.ml(
            "TreeEnsembleRegressor", x, n_targets=1, nodes_treeids=[0] * 8, nodes_nodeids=list(range(8)),
            nodes_modes=["BRANCH_EQ"] * 6 + ["LEAF"] * 2, nodes_featureids=[0, 0, 0, other_feature, 0, 0, 0, 0],
            nodes_values=[9.0, 2.0, 3.0, 7.0, 2.0, 11.0, 0.0, 0.0], nodes_truenodeids=[6] * 6 + [0, 0],
            nodes_falsenodeids=[1, 2, 3, 4, 5, 7, 0, 0], nodes_missing_value_tracks_true=[tracks] * 8,
            target_treeids=[0, 0], target_nodeids=[6, 7], target_ids=[0, 0], target_weights=[1.0, 2.0],
        )  # fmt: skip
    agrees(g.model(), g.feeds)


def by_position(g, dtype, targets):
    branches, leaves, members = [], [], []

    def grow(depth):
        if depth == 0 or (depth < 4 and g.rng.random() < 0.2):
            leaves.append((g.rng.integers(targets), g.rng.uniform(0.05, 0.3)))
            return len(leaves) - 1, 1
        at, mode = len(branches), g.rng.integers(7)
        branches.append(None)
        members.extend([*g.rng.choice([1, 2, 3, 40], 2, replace=False), np.nan] * (mode == 6).item())
        test = mode, g.rng.choice(NUMBERS), g.rng.integers(FEATURES), g.rng.integers(2)
        branches[at] = (*test, *grow(depth - 1), *grow(depth - 1))
        return at, 0

    roots = [grow(4)[0] for _ in range(3)]
    modes, splits, *lists = (np.array(column).tolist() for column in zip(*branches, strict=True))
    fields = "featureids missing_value_tracks_true truenodeids trueleafs falsenodeids falseleafs"
    return {f"nodes_{name}": column for name, column in zip(fields.split(), lists, strict=True)} | {
        "tree_roots": roots,
        "n_targets": targets,
        "nodes_modes": tensor(modes, np.uint8),
        "nodes_splits": tensor(splits, dtype),
        "membership_values": tensor(members, dtype) if members else None,
        "leaf_targetids": [int(target) for target, _ in leaves],
        "leaf_weights": tensor([weight for _, weight in leaves], dtype),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_newer_operator(g, agrees, dtype):
    g.version, x = 5, features(g, dtype)
    for aggregate, transform, targets in [(0, 0, 3), (2, 0, 3), (3, 3, 4), (1, 4, 1), (None, None, 1)]:
        g.ml(
            "TreeEnsemble", x, aggregate_function=aggregate, post_transform=transform, **by_position(g, dtype, targets)
        )
    agrees(g.model(), g.feeds)


@pytest.mark.parametrize("number", [1, 2])
def test_transforms_have_the_numbers_of_the_specification(g, tmp_path, number):
    """ONNX Runtime exchanges these two."""
    g.version = 5
    g.ml("TreeEnsemble", features(g), **by_position(g, np.float32, 3))
    (powers,) = map(np.exp, run_onnx_runtime(g.model().SerializeToString(), g.feeds).values())
    expected = powers / (powers.sum(1, keepdims=True) if number == 1 else 1 + powers)
    g.nodes[0].attribute.append(helper.make_attribute("post_transform", number))
    g.save(tmp_path / "model.onnx")
    Case(tmp_path).save(Settings(dims=g.dims), g.feeds.items(), [("y", expected)])
    routes.check(Case(tmp_path), routes.via_stream)
