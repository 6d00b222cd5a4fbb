from pathlib import Path

import pytest

from magicc.cases import script
from magicc.cases.read import read_case
from magicc.cases.write import check_destination, write_case
from magicc.errors import InputError
from magicc.workflows.export import check_script_path
from magicc.workflows.repro import Extras, repro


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
    file.write_text(Path(script.__file__).with_name("script.py.tmpl").read_text().replace("$about", "# Fails."))
    check_script_path(file, case)
