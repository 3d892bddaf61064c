"""Serves moto on a free loopback port, and prints its address once it answers."""

import logging
import signal
from typing import Any

import moto_audit_log
import moto_groups
import moto_hooks
from moto.core.responses import ActionResult
from moto.ec2.models import EC2Backend
from moto.ec2.responses import EC2Response
from moto.ecs.models import ContainerInstance
from moto.ecs.responses import EC2ContainerServiceResponse
from moto.moto_api import state_manager
from moto.server import ThreadedMotoServer
from moto_groups import Method

# Listing all 1,400 types holds up every test for six seconds, so us-east-1 lists only these.
LISTED_FAMILIES = ("c5.", "c5a.", "c6g.", "g4dn.", "inf1.", "m4.", "m5.", "m5a.", "m6g.", "t3.")


def get_task_protection(self: EC2ContainerServiceResponse) -> ActionResult:
    """moto lacks this call, and has no way to protect a task."""
    tasks = [{"taskArn": arn, "protectionEnabled": False} for arn in self._get_param("tasks")]
    return ActionResult({"protectedTasks": tasks, "failures": []})


def is_listed(backend: EC2Backend, described: Any) -> bool:
    is_trimmed = backend.region_name == "us-east-1"
    return not is_trimmed or described["InstanceType"].startswith(LISTED_FAMILIES)


def few_types(self: EC2Backend, original: Method, names: Any, filters: Any) -> Any:
    return [one for one in original(self, names, filters) if names or is_listed(self, one)]


def few_offerings(self: EC2Backend, original: Method, *query: Any) -> Any:
    return [one for one in original(self, *query) if is_listed(self, one)]


def register_size(self: ContainerInstance, original: Method, *args: Any, **keys: Any) -> None:
    """moto registers the same size for every instance."""
    original(self, *args, **keys)
    name = self.attributes["ecs.instance-type"]
    spec = next(one for one in EC2Backend.instance_types if one["InstanceType"] == name)
    vcpus, memory = spec["VCpuInfo"]["DefaultVCpus"], spec["MemoryInfo"]["SizeInMiB"]
    size = {"CPU": vcpus * 1024, "MEMORY": memory * 15 // 16}
    for resource in self.registered_resources + self.remaining_resources:
        resource["integerValue"] = size.get(resource["name"], 0)


def register_image(self: EC2Response) -> ActionResult:
    """moto ignores the architecture."""
    image = self.ec2_backend.register_image(self._get_param("Name"), "")
    image.architecture = self._get_param("Architecture")
    return ActionResult({"ImageId": image.id})


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    EC2ContainerServiceResponse.get_task_protection = get_task_protection
    EC2Response.register_image = register_image
    moto_audit_log.install()
    moto_groups.install()
    moto_hooks.install()
    moto_groups.around(EC2Backend, "describe_instance_types", few_types)
    moto_groups.around(EC2Backend, "describe_instance_type_offerings", few_offerings)
    moto_groups.around(ContainerInstance, "__init__", register_size)
    # Left alone, moto moves a task one step towards STOPPED each time it is described.
    state_manager.set_transition("ecs::task", {"progression": "manual", "times": 2**62})
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    print("http://{}:{}".format(*server.get_host_and_port()), flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
