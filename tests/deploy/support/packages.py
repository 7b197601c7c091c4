"""What `./dev package` has made."""

from tests.deploy.support.daemon import ROOT


def package(pattern):
    (only,) = (ROOT / "build/packages").glob(pattern)
    return only
