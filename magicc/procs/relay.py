"""Pass what models print on to stderr."""

import codecs
import os
import select
import sys
import threading
from contextlib import suppress


class Relay:
    """Workers write to `descriptor`. Were they given stderr itself, a pipe on it would stay open until the GPU
    driver had released the last of them, and their text would tear a progress bar."""

    def __init__(self) -> None:
        self._source, self.descriptor = os.pipe()
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Returns once all that was written so far has been passed on."""
        os.close(self._stop)
        self._thread.join()
        for descriptor in (self._source, self.descriptor, self._stopped):
            os.close(descriptor)

    def _copy(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        waiting = select.poll()
        waiting.register(self._source, select.POLLIN)
        waiting.register(self._stopped, select.POLLIN)
        while self._source in dict(waiting.poll()):
            text = decoder.decode(os.read(self._source, 1 << 16))
            with suppress(OSError, ValueError):
                sys.stderr.write(text)
