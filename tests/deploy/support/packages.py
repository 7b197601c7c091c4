"""What `./dev package` has made, and the source that pip builds from."""

from subprocess import check_call

from tests.deploy.support.daemon import ROOT


def package(pattern):
    (only,) = (ROOT / "build/packages").glob(pattern)
    return only


def make_repository(folder):
    """Commits the checkout's files anew, and returns the URL.

    The checkout itself may be shallow, and pip's partial clone of that never ends with git 2.39.
    """
    check_call(["git", "init", "-q", "--bare", folder])
    git = ["git", f"--git-dir={folder}", f"--work-tree={ROOT}"]
    check_call([*git, "add", "-A"], cwd=ROOT)
    check_call([*git, "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Source"])
    return folder.as_uri()
