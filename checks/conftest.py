import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--target", metavar="TRIPLE", help="run only objects, for this target and under qemu")
