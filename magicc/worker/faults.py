"""An exception as a fault."""

import traceback

from magicc.records.outcome import Fault
from magicc.torchapi.faults import is_out_of_memory as is_out_of_memory
from magicc.torchapi.faults import read_fault


def fault_of(error: BaseException, *, compiled: bool) -> Fault:
    traceback.print_exception(error)  # into the log
    return read_fault(error, compiled=compiled)
