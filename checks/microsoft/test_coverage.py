"""Every operator of ONNX Runtime's that the manual lists is compared with it."""

import re
from pathlib import Path

HERE = Path(__file__).parent


def test_every_operator_has_a_test():
    manual = (HERE.parents[1] / "docs/operators.md").read_text()
    domain = manual.split("## com.microsoft")[1].split("\n## ")[0]
    listed = set(re.findall(r"^\| (\w+) \| \d", domain, re.MULTILINE))
    in_default_domain = set(re.findall(r"^\| (\w+) .*ONNX Runtime's own", manual, re.MULTILINE))
    tests = (path.read_text() for path in HERE.glob("test_*.py") if path.name != "test_refusals.py")
    named = {name for text in tests for name in re.findall(r'"(\w+)"', text)}
    assert listed
    assert in_default_domain
    assert sorted((listed | in_default_domain) - named) == []
