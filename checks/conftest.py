import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--target", help="run only objects under qemu, for this triple or a board such as cortex-m4")
