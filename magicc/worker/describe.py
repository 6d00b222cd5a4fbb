"""`python -m magicc.worker.describe DEVICE...` prints this machine's environment for each device."""

import json
import sys

from magicc.records.codec import encode
from magicc.runtime.environment import describe_environment

if __name__ == "__main__":
    print(json.dumps({device: encode(describe_environment(device)) for device in sys.argv[1:]}))
