"""`castnet inspect --report` in headless Chromium, and `--dot` in Graphviz."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from playwright.sync_api import expect, sync_playwright

from checks.command import castnet, succeed

DIGITS = Path(__file__).parents[1] / "examples" / "digits" / "digits.onnx"
HOSTILE = [
    "</script><script>alert(1)</script>",
    '<img src=x onerror="alert(2)">',
    "<!--<script>",
    '"];x->y[\\N &amp; {}',
]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def report(browser, tmp_path):
    """Opens a model's report. Afterwards, the page must have raised no error or dialog, and fetched nothing."""
    page, file, trouble = browser.new_page(viewport={"width": 1300, "height": 900}), tmp_path / "report.html", []
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))

    def open_report(model, *flags):
        succeed(castnet(), "inspect", model, *flags, "--report", file)
        page.goto(file.as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def chain(path, names):
    """A product for each name, which its node and its result have."""
    tensors = [f"input {names[0]}", *names]
    nodes = [helper.make_node("MatMul", [tensors[i], "w"], [name], name) for i, name in enumerate(names)]
    ends = [[helper.make_tensor_value_info(tensors[i], onnx.TensorProto.FLOAT, [4, 16])] for i in (0, -1)]
    weights = [numpy_helper.from_array(np.eye(16, dtype=np.float32), "w")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", *ends, weights)), path)
    return path


def test_the_page_shows_what_the_compiler_planned(report):
    page = report(DIGITS, "--dim=batch=64")
    (function,) = json.loads(succeed(castnet(), "inspect", DIGITS, "--dim=batch=64", "--json"))["functions"]
    assert page.locator("#table tbody td:nth-child(2)").all_inner_texts() == [k["name"] for k in function["kernels"]]
    assert page.locator("#table td.name").all_inner_texts() == [", ".join(k["nodes"]) for k in function["kernels"]]
    expect(page.locator("#table tbody td:nth-child(3)").first).to_contain_text("µs")
    expect(page.locator("#sizes")).to_contain_text(f"workspace {function['workspace_bytes'] / 1024:.1f} KiB")
    expect(page.locator("text.peak")).to_contain_text(f"{function['peak_live_bytes'] / 1024:.1f} KiB")
    expect(page.locator(".tensor")).to_have_count(len(function["activations"]))
    expect(page.locator("#graph .node")).to_have_count(len(function["kernels"]) + 2)
    expect(page.locator("#graph .edge")).to_have_count(len(function["kernels"]) + 1)

    # The boxes under the line are the peak, to the scale of the workspace.
    heights = [float(box.get_attribute("height")) for box in page.locator(".tensor.at-peak").all()]
    rules = [float(rule.get_attribute("y1")) for rule in page.locator(".rule").all()]
    share = function["peak_live_bytes"] / function["workspace_bytes"]
    assert sum(heights) / (max(rules) - min(rules)) == pytest.approx(share, abs=0.02)


def test_a_thousand_kernels_can_be_searched_sorted_and_zoomed(report, tmp_path):
    page = report(chain(tmp_path / "long.onnx", [f"layer {n}." for n in range(1000)]))
    expect(page.locator("#table tbody tr")).to_have_count(1000)
    assert page.evaluate("document.documentElement.scrollHeight") < 2000
    page.locator("#filter").fill("LAYER 917.")
    page.locator("#table tbody tr").click()
    expect(page.locator("#details")).to_contain_text("layer 917.")
    expect(page.locator("#graph .chosen")).to_be_in_viewport()
    page.locator("#zoom").fill("4")
    assert float(page.locator(".tensor").first.get_attribute("width")) > 20
    expect(page.locator(".cursor")).to_be_in_viewport()
    page.locator("#filter").fill("")
    page.get_by_role("button", name="Share").click()
    shares = [float(text.rstrip("%")) for text in page.locator("td.share").all_inner_texts()]
    assert shares == sorted(shares, reverse=True)


def test_each_function_has_its_own_pictures(report):
    page = report(DIGITS, "--dim=batch=1,5", "--target=aarch64-unknown-none")
    expect(page.locator("#timing")).to_contain_text("another kind of machine")
    page.locator("#function").select_option("batch_5")
    expect(page.locator("#io")).to_contain_text("f32[5, 1, 8, 8]")


def test_names_stay_text_in_the_page(report, tmp_path):
    page = report(chain(tmp_path / "<b>.onnx", HOSTILE))
    assert page.locator("#table td.name").all_inner_texts() == HOSTILE
    for row, name in zip(page.locator("#table tbody tr").all(), HOSTILE, strict=True):
        row.click()
        expect(page.locator("#details")).to_contain_text(name)
    assert (page.locator("h1").inner_text(), page.locator("script, img").count()) == ("<b>.onnx", 2)


def test_long_names_fit_the_page(report, tmp_path):
    names = [";".join(f"net/layer_{n}/part_{part}" for part in range(20)) for n in range(3)]
    page = report(chain(tmp_path / "m.onnx", names))
    assert page.locator("#table td.name").all_inner_texts() == [f"net/layer_{n}/part_0;..." for n in range(3)]
    assert page.locator("#io td.name").all_inner_texts() == [f"input {names[0]}", names[-1]]
    page.locator("#filter").fill("layer_1/part_19")
    page.locator("#table tbody tr").click()
    assert page.locator("#details").inner_text().count("part_19") == 1
    for width in (1300, 420):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.locator("#tensors").evaluate("box => box.scrollWidth <= box.clientWidth")
        assert page.locator("#io td:nth-child(3)").first.bounding_box()["width"] > 90


def test_names_stay_text_in_graphviz(tmp_path):
    succeed(castnet(), "inspect", chain(tmp_path / "m.onnx", HOSTILE), "--dot", tmp_path / "m.dot")
    picture = ElementTree.fromstring(succeed("dot", "-Tsvg", tmp_path / "m.dot"))
    assert set(HOSTILE) <= {text.text for text in picture.iterfind(".//{*}text")}
    assert len(picture.findall(".//{*}g[@class='edge']")) == len(HOSTILE) + 1
