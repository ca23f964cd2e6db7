"""These tests compare with mlagents 1.1.0, and so run only in the reference environment that .ci/run builds."""

import importlib.util

collect_ignore_glob = [] if importlib.util.find_spec("mlagents") else ["test_*.py"]
