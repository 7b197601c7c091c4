"""What CMake installs, without making the packages."""

import re
from subprocess import check_output

from tests.deploy.support.daemon import ROOT


def test_building_the_binary_builds_every_library_that_is_installed():
    """The packages and the image build only that target, and may start from an empty folder."""
    build = ROOT / "build"
    script = (build / "cmake_install.cmake").read_text()
    installed = set(re.findall(rf'STATIC_LIBRARY FILES "{re.escape(str(build))}/(.*)"', script))
    built = check_output(["ninja", "-C", build, "-t", "inputs", "opkiln"], text=True).splitlines()
    assert installed
    assert installed - set(built) == set()
