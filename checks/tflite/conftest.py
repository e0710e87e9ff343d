"""A test builds a model in `m` and hands it to `check`, or to `refused`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from checks import routes
from checks.case import Case, Settings
from checks.failure import Failure, Kind
from checks.tflite.model import Check, Model
from checks.tflite.references import Reference, References, litert

TOLERANCE = Settings(rtol=1e-4, atol=1e-5)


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
    def add_data(m: Model, reference: Reference | None, settings: Settings, number: int) -> None:
        inputs = [*zip(m.names("inputs"), m.feeds, strict=True), *m.initial_state()]
        outputs = zip(m.names("outputs"), references.outputs(m, reference), strict=True)
        Case(tmp_path).save(settings, inputs, outputs, number)

    def check_open(m: Model, reference: Reference, settings: Settings) -> None:
        ranges = [f"--shape={m.names('inputs')[n]}={source.pattern()}" for n, source in m.open_inputs.items()]
        for number, fraction in enumerate([0, 1], 1):
            for n, source in m.open_inputs.items():
                m.feeds[n] = source.sample(fraction).astype(m.feeds[n].dtype)
            add_data(m, reference, replace(settings, flags=[*settings.flags, *ranges]), number)
        routes.check(Case(tmp_path), chosen_routes(pytestconfig)[-1])

    def check(m: Model, reference: Reference | None = None, settings: Settings | None = None) -> None:
        settings = settings or TOLERANCE
        references.state_shapes(m)
        (tmp_path / "model.tflite").write_bytes(m.serialize())
        add_data(m, reference, settings, 0)
        for route in chosen_routes(pytestconfig):
            routes.check(Case(tmp_path), route)
        if m.open_inputs:
            check_open(m, reference or litert, settings)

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
