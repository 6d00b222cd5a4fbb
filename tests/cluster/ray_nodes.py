"""`python ray_nodes.py FOLDER` runs a Ray cluster of two nodes on loopback until its stdin closes.

It prints the address. `ray start` is not used, because it always starts the dashboard's head process, and that asks
the cloud metadata addresses where it is even with the dashboard and usage statistics off.
"""

import os
import sys

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise each process finds its own address by opening a socket to a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",  # the caller sets RAY_AUTH_TOKEN
}


def main(folder):
    os.environ.update(QUIET, RAY_worker_niceness="0")  # or the tests beside it would starve its workers
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *args, **kwargs: None
    each = {
        "node_ip_address": "127.0.0.1",
        "num_cpus": 1,
        "num_gpus": 0,
        "object_store_memory": 100 << 20,
        "include_dashboard": False,
        "include_log_monitor": False,
        "no_monitor": True,
        "temp_dir": folder,
        "min_worker_port": 0,
        "max_worker_port": 0,
        "dashboard_agent_listen_port": 0,
    }
    head = Node(RayParams(**each), head=True)
    Node(RayParams(**each, gcs_address=head.gcs_address, node_manager_port=0), head=False)
    print(head.gcs_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1])
