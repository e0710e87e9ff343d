"""A test builds a model in `m` and hands it to `check`, or to `refused`."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from checks import routes
from checks.case import Case, Settings
from checks.failure import Failure, Kind
from checks.tflite.model import Check, Model
from checks.tflite.references import Reference, References


@pytest.fixture(scope="session")
def references() -> Iterator[References]:
    references = References()
    yield references
    references.close()


@pytest.fixture
def m() -> Model:
    return Model()


def chosen_routes(config: pytest.Config) -> list[routes.Route]:
    if target := config.getoption("target"):
        return [routes.for_target(target)]
    return [routes.via_interpreter, routes.via_stream]


@pytest.fixture
def check(references: References, pytestconfig: pytest.Config, tmp_path: Path) -> Check:
    def check(m: Model, reference: Reference | None = None) -> None:
        references.state_shapes(m)
        inputs = [*zip(m.names("inputs"), m.feeds, strict=True), *m.initial_state()]
        outputs = zip(m.names("outputs"), references.outputs(m, reference), strict=True)
        (tmp_path / "model.tflite").write_bytes(m.serialize())
        case = Case(tmp_path)
        case.save(Settings(rtol=1e-4, atol=1e-5), inputs, outputs)
        for route in chosen_routes(pytestconfig):
            routes.check(case, route)

    return check


@pytest.fixture
def refused(tmp_path: Path) -> Check:
    def refused(m: Model, cause: str) -> None:
        (tmp_path / "model.tflite").write_bytes(m.serialize())
        (tmp_path / "out").mkdir()
        with pytest.raises(Failure, match=cause) as failure:
            routes.via_stream(Case(tmp_path), tmp_path / "out")
        assert failure.value.kind == Kind.REFUSED

    return refused
