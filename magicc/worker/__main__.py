"""`python -m magicc.worker serve|fork DESCRIPTOR LIFELINE`: started by `magicc.launch`, never by hand."""

import socket
import sys

from magicc.worker.process import fork_workers, serve

if __name__ == "__main__":
    role, descriptor, lifeline = sys.argv[1:]
    {"serve": serve, "fork": fork_workers}[role](socket.socket(fileno=int(descriptor)), int(lifeline))
