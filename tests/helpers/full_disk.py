"""A disk that fills up, for this process alone."""

import resource
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    # A module that is first imported in here would leave a cut .pyc, which breaks every later import of it.
    with patch.object(sys, "dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
