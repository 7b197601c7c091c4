"""Docker Compose itself, with podman in place of Docker's engine."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack

from tests.deploy.support.daemon import DEPLOY, ROOT
from tests.e2e.support.server import wait_until

IMAGES = ROOT / "build/image"
COMPOSE_PROGRAM = ROOT / "build/compose/bin/docker-compose"
SOCKET = "/run/podman.sock"
_PATIENCE_SECONDS = 600
_SETTINGS = """
[containers]
default_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
static_dir = "/run/podman-state"
volume_path = "/run/podman-volumes"
"""


class Podman(ExitStack):
    """Needs tools/isolated.sh. Leaving its `with` block takes the project down."""

    def __init__(self, folder, **variables):
        super().__init__()
        (folder / "containers.conf").write_text(_SETTINGS)
        self._environment = os.environ | variables
        self._environment |= {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "DOCKER_HOST": f"unix://{SOCKET}",
            "DOCKER_CONFIG": str(folder),
        }
        self._podman = ["podman", "--storage-driver=vfs", f"--root={IMAGES}/storage"]
        self._podman += [f"--runroot={IMAGES}/run"]
        command = [*self._podman, "system", "service", "--time=0", f"unix://{SOCKET}"]
        service = self.enter_context(subprocess.Popen(command, env=self._environment))
        self.callback(service.terminate)
        wait_until(lambda: os.path.exists(SOCKET))  # noqa: PTH110
        self.callback(self.compose, "--profile=load", "down", "--volumes")
        stop = threading.Event()
        checker = threading.Thread(target=self._check_health, args=[stop])
        checker.start()
        self.callback(checker.join)
        self.callback(stop.set)

    def _run(self, command, check=True, **options):
        return subprocess.run(
            command,
            env=self._environment,
            stdout=subprocess.PIPE,
            text=True,
            timeout=_PATIENCE_SECONDS,
            check=check,
            **options,
        ).stdout

    def podman(self, *arguments, **options):
        return self._run([*self._podman, *arguments], **options)

    def compose(self, *arguments, **options):
        return self._run([COMPOSE_PROGRAM, "-f", DEPLOY / "compose.yaml", *arguments], **options)

    def containers(self, service):
        """What the engine knows of each one that runs."""
        ids = self.podman(
            "ps", "-q", f"--filter=label=com.docker.compose.service={service}"
        ).split()
        return json.loads(self.podman("inspect", *ids)) if ids else []

    def _check_health(self, stop):
        """Podman leaves it to systemd's timers to start each container's own check."""
        while not stop.wait(2):
            for name in self.podman("ps", "-q").split():
                self.podman("healthcheck", "run", name, check=False, stderr=subprocess.DEVNULL)
