"""A test hands a model and its inputs to `agrees`, which compares castnet with ONNX Runtime at fixed and open sizes."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from checks import routes
from checks.case import Case, Settings
from checks.faults.graph import Graph
from checks.onnx_runtime import run_onnx_runtime

ML = "ai.onnx.ml"


class Classical(Graph):
    version = 3

    def rows(self, name, value):
        return self.input(name, value, ["rows", *value.shape[1:]])

    def ml(self, op_type, *inputs, outputs=1, **attributes):
        """Add a node of the domain, whose results are outputs."""
        given = {name: value for name, value in attributes.items() if value is not None}
        self.output(
            *self.multi(op_type, inputs, [f"y{len(self.nodes)}_{n}" for n in range(outputs)], domain=ML, **given)
        )

    def floats(self, *shape):
        return self.normal(*shape).ravel().tolist()

    def model(self):
        model = super().model()
        model.opset_import[-1].version = self.version
        return model


def plain(value, names):
    """What castnet gives for one of ONNX Runtime's results."""
    if isinstance(value, list):
        return np.array([[row[key] for key in sorted(row)] for row in value], np.float32)
    return np.vectorize(names.index, otypes=[np.int64])(value) if value.dtype == object else value


@pytest.fixture
def g(request):
    return Classical(request.node.name)


@pytest.fixture
def agrees(request, tmp_path: Path):
    target = request.config.getoption("target")

    def check(model, feeds, names=(), atol=1e-5):
        count = len(next(iter(feeds.values())))
        forms = {"fixed": (count, [count]), "open": (f"0..{count + 3}", [count, 1, 7])}
        for form, (extent, counts) in list(forms.items())[: 1 if target else None]:
            case = Case(tmp_path / form)
            case.folder.mkdir()
            for given in model.graph.input:
                given.type.tensor_type.shape.dim[0].dim_param = "rows"
            onnx.save(model, case.model)
            for number, rows in enumerate(counts):
                inputs = {name: value[:rows] for name, value in feeds.items()}
                outputs = [(name, plain(y, list(names))) for name, y in run_onnx_runtime(case.model, inputs).items()]
                case.save(Settings(flags=[f"--dim=rows={extent}"], atol=atol), inputs.items(), outputs, number)
            routes.check(case, routes.for_target(target) if target else routes.via_stream)
        if not target:
            routes.check(Case(tmp_path / "fixed"), routes.via_interpreter)

    return check
