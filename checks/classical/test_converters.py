"""Models as skl2onnx and onnxmltools write them by default."""

import json
import subprocess

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, impute, linear_model, naive_bayes, pipeline, preprocessing, svm

from checks.command import castnet, succeed

X, Y = datasets.make_classification(200, 8, n_informative=5, n_classes=3, random_state=0)
X = X.astype(np.float32)
HOLES = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
CATEGORIES = np.floor(4 * np.abs(X))
NAMES = ['*/ "a" \\', "b\n??/", "é"]
NAMED = np.array(NAMES)[Y]


def sklearn(x, y, *steps):
    return to_onnx(pipeline.make_pipeline(*steps).fit(x[::2], y[::2]), x[:1]), x


def boosted(x, y, model, **options):
    convert = onnxmltools.convert_xgboost if isinstance(model, xgboost.XGBModel) else onnxmltools.convert_lightgbm
    return convert(model.fit(x, y, **options), initial_types=[("X", FloatTensorType([None, x.shape[1]]))]), x


def forest(y=NAMED):
    trees = ensemble.RandomForestClassifier(20, random_state=0)
    return sklearn(HOLES, y, impute.SimpleImputer(), preprocessing.StandardScaler(), trees)


FEW = {"n_estimators": 8, "n_jobs": 1}
LIGHT = FEW | {"verbose": -1, "min_child_samples": 5, "min_data_per_group": 2, "cat_smooth": 1}
MODELS = {
    "forest": forest,
    "forest_of_two": lambda: forest(Y % 2),
    "gradient_boosting": lambda: sklearn(X, Y % 2, ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0)),
    "logistic": lambda: sklearn(X, NAMED, preprocessing.Normalizer(), linear_model.LogisticRegression()),
    "support_vectors": lambda: sklearn(X, NAMED, svm.SVC()),
    "naive_bayes": lambda: sklearn(X, NAMED, naive_bayes.GaussianNB()),
    "one_hot": lambda: sklearn(CATEGORIES, Y, preprocessing.OneHotEncoder(handle_unknown="ignore"), svm.SVR()),
    "xgboost": lambda: boosted(HOLES, Y, xgboost.XGBClassifier(**FEW)),
    "xgboost_of_two": lambda: boosted(HOLES, Y % 2, xgboost.XGBClassifier(**FEW)),
    "lightgbm": lambda: boosted(HOLES, NAMED, lightgbm.LGBMClassifier(**LIGHT)),
    "categories": lambda: boosted(CATEGORIES, Y, lightgbm.LGBMRegressor(**LIGHT), categorical_feature=[0, 1, 2]),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model(name, agrees):
    model, x = MODELS[name]()
    agrees(model, {"X": x}, names=NAMES, atol=1e-4)


def test_the_names_of_classes_reach_the_user(tmp_path):
    model, flag = tmp_path / "model.onnx", "--shape=X=1x8"
    onnx.save(forest()[0], model)
    for file in ("model.cnb", "model.o"):
        succeed(castnet(), "compile", model, flag, "-o", tmp_path / file)
    for subject in ([model, flag], [tmp_path / "model.cnb"]):
        outputs = json.loads(succeed(castnet(), "inspect", *subject, "--json"))["functions"][0]["outputs"]
        assert [output["classes"] for output in outputs] == [NAMES, NAMES]
        assert "class of output_label" in succeed(castnet(), "inspect", *subject)
    np.save(tmp_path / "x.npy", X[::2][Y[::2] == 2][:1])
    assert '  "é"\n' in succeed(castnet(), "run", tmp_path / "model.cnb", f"--input=X={tmp_path / 'x.npy'}")

    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "model.h"
        static const char *const names[MODEL_OUT_OUTPUT_LABEL_CLASS_COUNT] = MODEL_OUT_OUTPUT_LABEL_CLASSES;
        int main(void) { return printf("%s|%s|%s", names[0], names[1], names[2]) < 0; }""")
    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    assert succeed(tmp_path / "main") == "|".join(NAMES)


def test_a_forest_takes_memory_by_its_splits(tmp_path):
    model, _ = sklearn(X, Y, ensemble.RandomForestClassifier(100, random_state=0))
    onnx.save(model, tmp_path / "model.onnx")
    (modes,) = (attribute.strings for attribute in model.graph.node[0].attribute if attribute.name == "nodes_modes")
    report = json.loads(succeed(castnet(), "inspect", tmp_path / "model.onnx", "--shape=X=1x8", "--json"))
    assert report["weights_bytes"] < 9 * list(modes).count(b"BRANCH_LEQ") + 1024
    assert report["workspace_bytes"] <= 1024
