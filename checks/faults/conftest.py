"""A test builds a model in `g` and hands it to `check`, which runs once for each route."""

from pathlib import Path

import onnx
import pytest
from onnx import helper

from checks import routes
from checks.case import Case, Settings
from checks.faults.graph import Check, Graph
from checks.faults.references import expected_outputs


def write(g: Graph, folder: Path) -> Case:
    case, model, expected = Case(folder), g.model(), expected_outputs(g)
    for output in model.graph.output:
        if not output.HasField("type"):
            value = expected[output.name]
            output.type.CopyFrom(
                helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            )
    onnx.checker.check_model(model, full_check=True)
    if g.before_saving:
        g.before_saving(model, folder)
    case.model.write_bytes(model.SerializeToString())
    shapes = {name: value.shape for name, value in g.feeds.items()}
    case.save(Settings(dims=g.dims, shapes=shapes, atol=1e-4), g.feeds.items(), expected.items())
    return case


@pytest.fixture
def route(request: pytest.FixtureRequest) -> routes.Route:
    if target := request.config.getoption("target"):
        return routes.for_target(target)
    return routes.ROUTES[request.param]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "route" in metafunc.fixturenames:
        names = ["object"] if metafunc.config.getoption("target") else list(routes.ROUTES)
        metafunc.parametrize("route", names, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    """A test that takes no route would do the same for any target."""
    if config.getoption("target"):
        here = Path(__file__).parent
        items[:] = [item for item in items if item.path.parent != here or "route" in item.fixturenames]


@pytest.fixture
def g(request: pytest.FixtureRequest) -> Graph:
    return Graph(request.node.originalname.removeprefix("test_"))


@pytest.fixture
def check(route: routes.Route, tmp_path: Path) -> Check:
    return lambda g: routes.check(write(g, tmp_path), route)
