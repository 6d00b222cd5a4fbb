from pathlib import Path

from kit import magicc_json


def test_an_error_in_a_worker_points_to_the_log_that_has_the_rest(project, tmp_path):
    project("import sys\ndef build():\n    print('noise', file=sys.stderr)\n    raise KeyError('gone')", "inputs: []")
    code, answer = magicc_json("inspect-guards", tmp_path, "--set", "device=cpu")
    assert (code, answer["error"]["code"]) == (2, "user-code")
    logged = Path(answer["error"]["context"][-1].removeprefix("log: ")).read_text()
    assert "noise" in logged
    assert "Traceback" in logged
