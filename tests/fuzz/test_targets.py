"""The fuzzers start from inputs that reach the parsers, and odd ones give only clear errors."""

import pytest

from eyedge.errors import PackError
from tests.fuzz.targets import TARGETS, feed, seeds

DEEP = b'{"file": ' + b"[" * 100_000 + b"\n"


@pytest.mark.parametrize("target", ["image", "cirrus_cube", "table", "patient_list"])
def test_each_seed_is_read(tmp_path, target):
    for name, content in seeds(target).items():
        (tmp_path / name).write_bytes(content)
        TARGETS[target](tmp_path / name)


def test_each_kind_of_oct_file_is_read_as_far_as_its_layers(tmp_path):
    errors = {}
    for name, content in seeds("oct_scan").items():
        (file := tmp_path / name).write_bytes(content)
        errors[file.suffix] = TARGETS["oct_scan"](file)[-1].result.error
    assert "no RNFL boundaries" in errors.pop(".dcm")
    assert errors == {".vol": None, ".fda": None, ".e2e": None}


def test_each_manifest_is_read_as_far_as_its_files(tmp_path):
    for content in seeds("manifest").values():
        (tmp_path / "manifest.json").write_bytes(content)
        with pytest.raises(PackError, match=r"\.(onnx|weights|png): No such file"):
            TARGETS["manifest"](tmp_path / "manifest.json")


@pytest.mark.parametrize(("target", "name"), [("table", "a.jsonl"), ("manifest", "manifest.json")])
def test_json_that_is_nested_too_deep_is_refused_and_kept(tmp_path, target, name):
    feed(target, tmp_path / name, DEEP)
    assert (tmp_path / name).read_bytes() == DEEP


def test_a_name_that_no_file_can_have_is_an_error(screener):
    assert "embedded null" in screener.screen("a\0b.jpg").error
