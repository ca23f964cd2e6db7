import sys
from pathlib import Path

import pytest

from tests.released.api import lines


@pytest.mark.skipif(sys.version_info < (3, 11), reason="UnityParallelEnv needs Python 3.11")
def test_every_released_name_argument_default_key_and_flag_still_stands():
    released = Path(__file__).with_name("api.txt").read_text().splitlines()
    assert len(released) > 900
    present = set(lines())
    assert [line for line in released if line not in present] == []
