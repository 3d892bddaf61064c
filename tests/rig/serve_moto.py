"""Serves moto on a free loopback port, and prints its address once it answers."""

import logging
import signal

import moto_groups
from moto.core.responses import ActionResult
from moto.ecs.responses import EC2ContainerServiceResponse
from moto.moto_api import state_manager
from moto.server import ThreadedMotoServer


def get_task_protection(self: EC2ContainerServiceResponse) -> ActionResult:
    """moto lacks this call, and has no way to protect a task."""
    tasks = [{"taskArn": arn, "protectionEnabled": False} for arn in self._get_param("tasks")]
    return ActionResult({"protectedTasks": tasks, "failures": []})


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    EC2ContainerServiceResponse.get_task_protection = get_task_protection
    moto_groups.install()
    # Left alone, moto moves a task one step towards STOPPED each time it is described.
    state_manager.set_transition("ecs::task", {"progression": "manual", "times": 2**62})
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    print("http://{}:{}".format(*server.get_host_and_port()), flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
