import os

from torch._dynamo import config as dynamo
from torch._inductor import config as inductor

from magicc.dynamo.variables import read_already, set_variables

VARIABLES = {
    "TORCHINDUCTOR_MAX_AUTOTUNE": "1",
    "TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS": "1",
    "TORCHINDUCTOR_FREEZING": "1",
}


def test_config_modules_take_variables_that_are_set_after_their_import():
    before = inductor.save_config_portable()
    assert set(read_already(VARIABLES).values()) == {__name__}  # only this file, which names them
    undo = set_variables(VARIABLES)
    assert inductor.max_autotune and inductor.freezing and dynamo.capture_scalar_outputs
    set_variables(undo)
    assert inductor.save_config_portable() == before and VARIABLES.keys().isdisjoint(os.environ)


def test_a_value_that_the_program_assigned_stands():
    inductor.cpp.min_chunk_size = 7
    set_variables({"TORCHINDUCTOR_CPP_MIN_CHUNK_SIZE": "64"})
    assert inductor.cpp.min_chunk_size == 7
