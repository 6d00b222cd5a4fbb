"""`python -m magicc.agent.describe DEVICE...` prints this machine's environment for each device."""

import json
import sys

from magicc.codec import encode
from magicc.serve.environment import describe_environment

if __name__ == "__main__":
    print(json.dumps({device: encode(describe_environment(device)) for device in sys.argv[1:]}))
