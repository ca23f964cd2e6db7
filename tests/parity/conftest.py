"""These tests compare with mlagents 1.1.0. Outside the reference environment that .ci/run builds, they are skipped."""

import pytest


class NeedsMLAgents(pytest.Module):
    def collect(self):
        pytest.importorskip("mlagents")
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return NeedsMLAgents.from_parent(parent, path=module_path)
