"""`python -m magicc.agent.worker ROLE ...`: started by `magicc.procs`, never by hand."""

import socket
import sys

from magicc.agent.worker.process import fork_workers, serve, serve_as_rank
from magicc.agent.worker.supervisor import live

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["rank", meeting]:
            serve_as_rank(meeting)
        case ["live", descriptor]:
            live(socket.socket(fileno=int(descriptor)))
        case [role, descriptor, lifeline]:
            {"serve": serve, "fork": fork_workers}[role](socket.socket(fileno=int(descriptor)), int(lifeline))
