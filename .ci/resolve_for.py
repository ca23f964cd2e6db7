"""Runs pip as if on another system: ``python resolve_for.py SYSTEM VERSION PIP-ARGUMENTS...``.

``pip download --platform`` chooses wheels for that system, but reads requirements' markers for this one. It also
insists on wheels, and so goes back to older versions where a user's pip would compile the newest.
"""

import sys

from pip._internal.cli import cmdoptions
from pip._internal.cli.main import main
from pip._vendor.packaging import markers

SYSTEMS = {
    "macos": (
        "macosx_14_0_arm64",
        {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64"},
    ),
    "windows": (
        "win_amd64",
        {"sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64", "os_name": "nt"},
    ),
}

system, version, *arguments = sys.argv[1:]
platform, given = SYSTEMS[system]
short = version.rpartition(".")[0]
environment = {**markers.default_environment(), **given, "python_full_version": version, "python_version": short}
markers.default_environment = environment.copy
cmdoptions.check_dist_restriction = lambda *_, **__: None
sys.exit(main([*arguments, f"--platform={platform}", f"--python-version={version}"]))
