import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from magicc.errors import InputError
from magicc.repro.case import FailureSignature
from magicc.repro.export import check_script_path, script_of
from magicc.repro.read import read_case
from magicc.repro.records import Failure
from magicc.repro.replay import Extras, repro
from magicc.repro.write import check_destination, write_case


@pytest.fixture
def case(write):
    return read_case(
        write("def build(): ...", ["sizes: {n: 2..8}", "inputs: [{shape: [n]}]"], "calls: [{sizes: {n: 2}}]")
    )


def save(case, folder):
    write_case(case, folder, {"model.py": b"def build(): ..."})
    return folder


@pytest.mark.parametrize("name", ["other", "1-recompile", "deep/er"])
def test_shrinking_refuses_a_folder_of_cases_before_it_starts(case, tmp_path, name):
    check_destination(save(case, tmp_path / "one"), single=True)
    save(case, tmp_path / "suite" / name)
    with pytest.raises(InputError, match=name):
        repro(case, Extras(shrink=tmp_path / "suite"), None)


def test_saving_replaces_only_its_own_numbered_cases(case, tmp_path):
    check_destination(save(case, tmp_path / "suite/1-recompile").parent)
    with pytest.raises(InputError, match="kept"):
        check_destination(save(case, tmp_path / "suite/kept").parent)


def test_an_export_replaces_only_an_earlier_one(case, tmp_path):
    file = tmp_path / "train.py"
    file.write_text("# Mine.\nprint()\n")
    with pytest.raises(InputError, match="not an earlier export"):
        repro(case, Extras(export=file), None)
    with pytest.raises(InputError, match="part of the case"):
        repro(case, Extras(shrink=tmp_path / "small", export=tmp_path / "small/model.py"), None)
    file.write_text(script_of(case, Failure(1, FailureSignature("crash"), "an error"), "cpu", {}))
    check_script_path(file, case)
    file.write_text("# Fails.\n#\n# Needs only torch and what the model imports. Run it without arguments; it exits")
    check_script_path(file, case)


@pytest.mark.parametrize(
    "text", ["decoding: failed", "a\0b", "a\rb(\n)c\x0c\x1b\x85\u2028", "\udce9", "{{ x }} {% $y", "''' \"\"\" \\", "é"]
)
def test_an_export_is_python_whatever_the_text(case, tmp_path, text):
    source = f"# {text}\n".replace("\r", "")
    Path(case.config.folder, "model.py").write_text(source, "utf-8", "surrogateescape")
    config = replace(case.config, env={text: text}, model_args={text: text}, compile={"options": {text: text}})
    case = replace(case, about=text, config=replace(config, guards="dropped"))
    script = script_of(case, Failure(1, FailureSignature("crash"), text), "cpu", {"gpu": text})
    (tmp_path / "bug.py").write_text(script, "utf-8")
    compile((tmp_path / "bug.py").read_bytes(), "bug.py", "exec")
    defined = runpy.run_path(str(tmp_path / "bug.py"))
    assert (defined["ENV"], defined["SOURCES"]) == ({text: text}, {"model.py": source})
