"""A request's arguments in a file."""

import pickle
from pathlib import Path

import torch

from magicc.agent.worker.faults import is_out_of_memory
from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.saved import FORMAT, unpack
from magicc.errors import InputError
from magicc.location import Location


def load_arguments(file: Path, device: str) -> Arguments:
    """Read what `save_arguments` wrote. A bad file is the user's error, never a fault of the model."""
    try:
        saved = torch.load(file, weights_only=True)
        if saved["format"] <= FORMAT:
            return Arguments(*unpack(saved, device))
        problem = f"has format {saved['format']}, which is newer than this magicc's {FORMAT}"
    except pickle.UnpicklingError:
        problem = "holds more than tensors and plain values, and was not loaded, since that could run code"
    except Exception as error:
        if is_out_of_memory(error):
            raise
        problem = f"is cut short or is not a file of saved arguments ({type(error).__name__}: {error!s:.80})"
    hint = "write it with magicc.save_arguments"
    raise InputError("damaged-case", f"{file.name} {problem}", location=Location(str(file)), hint=hint)
