"""Runs ParallelCluster's clustermgtd against a moto of its own, and boots moto's instances.

slurm.sh starts this in the cluster's folder and namespaces. Tests use these files:

    instances     one line for each running instance, with its node and its id
    boots         one line for each instance that a node has been given
    slow          while it exists, no instance finishes booting
    launch-error  while it exists, launches fail with the error code in it
    no-heartbeat  once it exists, clustermgtd stops
    fleet         the compute fleet's status, as the cluster's DynamoDB table would have it
"""

import json
import logging
import os
import subprocess
import sys
import time
from configparser import ConfigParser
from pathlib import Path
from urllib.parse import urlsplit

import boto3
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult
from moto.dynamodb.models import dynamodb_backends
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models import ec2_backends
from moto.ec2.responses.instances import InstanceResponse
from moto.server import ThreadedMotoServer
from moto_groups import Method, around

CLUSTER = "hpc"
REGION = os.environ["AWS_REGION"]
# clustermgtd's loop takes five seconds instead of a minute, and the other times shrink with it.
BOOT_SECONDS = 10
SETTINGS = {
    "region": REGION,
    "cluster_name": CLUSTER,
    "dynamodb_table": CLUSTER,
    "head_node_private_ip": "127.0.0.1",
    "head_node_hostname": "localhost",
    "heartbeat_file_path": Path("heartbeat").absolute(),
    "clustermgtd_heartbeat_file_path": Path("heartbeat").absolute(),
    "fleet_config_file": Path("fleet-config.json").absolute(),
    "loop_time": 5,
    "orphaned_instance_timeout": 60,
    "insufficient_capacity_timeout": 50,
    "compute_console_logging_enabled": False,
    # Slurm 24.11 would give the whole list of a batch's instance ids to each of its nodes.
    "assign_node_max_batch_size": 1,
}


def replace(path: str, text: str) -> None:
    Path("draft").write_text(text)
    Path("draft").replace(path)


def scontrol(*arguments: str) -> str:
    return subprocess.run(["scontrol", *arguments], capture_output=True, text=True, check=False).stdout


def slurmd_start(node: str) -> str:
    shown = scontrol("show", "node", node).partition("SlurmdStartTime=")[2]
    return shown.split()[0] if shown else "None"


def launch(self: InstanceResponse, original: Method) -> ActionResult:
    if Path("launch-error").exists():
        raise EC2ClientError(Path("launch-error").read_text(), "The test refuses this launch.")
    # EC2 launches as many as it can, and moto as few as it may.
    self.params["MinCount"] = self.params["MaxCount"]
    return original(self)


def create_cluster(queues: dict[str, str]) -> None:
    """Makes what CloudFormation and the cookbook would. Each queue has the compute resource c5."""
    boto3.client("dynamodb", REGION).create_table(
        TableName=CLUSTER,
        KeySchema=[{"AttributeName": "Id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "Id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    ec2 = boto3.client("ec2", REGION)
    # Slurm calls a node at its instance's address, so that must be a loopback address.
    vpc = ec2.create_vpc(CidrBlock="127.1.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="127.1.0.0/24")["Subnet"]["SubnetId"]
    tags = {"parallelcluster:cluster-name": CLUSTER, "parallelcluster:node-type": "Compute"}
    tagged = {"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
    template = {"ImageId": "ami-760aaa0f", "InstanceType": "c5.large", "TagSpecifications": [tagged]}
    for queue in queues:
        name = f"{CLUSTER}-{queue}-c5"
        ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=template)

    def for_each_queue(value: dict[str, str]) -> str:
        return json.dumps({queue: {"c5": value} for queue in queues})

    replace("fleet-config.json", for_each_queue({"Api": "run-instances"}))
    replace("overrides.json", for_each_queue({"SubnetId": subnet}))
    replace("etc/pcluster/parallelcluster_partition_nodelist_mapping.json", json.dumps(queues))
    config = ConfigParser()
    for section in ["clustermgtd", "slurm_resume", "slurm_suspend", "slurm_fleet_status_manager"]:
        config[section] = SETTINGS | {"run_instances_overrides": Path("overrides.json").absolute()}
    with open(os.environ["CONFIG_FILE"], "w") as file:
        config.write(file)


class Instances:
    """An instance is a slurmd. Like a real one, it finds its node's name in DynamoDB."""

    def __init__(self) -> None:
        self.assigned: dict[str, tuple[str, float]] = {}
        self.booted: dict[str, subprocess.Popen[bytes]] = {}
        self.joining: dict[str, str] = {}

    def boot(self, node: str, instance: str) -> None:
        if "-st-" in node:
            self.joining[node] = slurmd_start(node)
        # Without the id, Slurm 24.11 would forget the one that the node was given.
        flags = ["-D", "-b", "-N", node, "--instance-id", instance, "-d", sys.argv[1]]
        self.booted[instance] = subprocess.Popen(["slurmd", *flags])

    def follow_moto(self) -> None:
        instances = ec2_backends[DEFAULT_ACCOUNT_ID][REGION].all_instances()
        running = {one.id for one in instances if one.state == "running"}
        for item in dynamodb_backends[DEFAULT_ACCOUNT_ID][REGION].tables[CLUSTER].all_items():
            node, instance = item.attrs["Id"].value, item.attrs["InstanceId"].value
            if instance not in self.assigned:
                self.assigned[instance] = (node, time.monotonic() + BOOT_SECONDS)
        for instance in self.booted.keys() - running:
            self.booted[instance].kill()
            self.booted.pop(instance).wait()
        newest = {node: instance for instance, (node, _) in self.assigned.items()}
        for node, instance in newest.items():
            is_due = time.monotonic() > self.assigned[instance][1] and not Path("slow").exists()
            if is_due and instance in running and instance not in self.booted:
                self.boot(node, instance)
        # The cookbook ends a static node's boot so, because clustermgtd has set the node down.
        for node, before in list(self.joining.items()):
            if slurmd_start(node) not in (before, "None"):
                scontrol("update", f"NodeName={node}", "State=RESUME", "Reason=Node start up")
                del self.joining[node]
        lines = (f"{self.assigned.get(one, ['unassigned'])[0]} {one}\n" for one in running)
        replace("instances", "".join(sorted(lines)))
        replace("boots", "".join(f"{node}\n" for node, _ in self.assigned.values()))


def main() -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    around(InstanceResponse, "run_instances", launch)
    port = urlsplit(os.environ["AWS_ENDPOINT_URL"]).port
    ThreadedMotoServer(ip_address="127.0.0.1", port=port, verbose=False).start()
    partitions = subprocess.check_output(["sinfo", "--noheader", "--format=%R %N"], text=True)
    create_cluster(dict(line.split() for line in partitions.splitlines()))
    instances, manager = Instances(), subprocess.Popen(["clustermgtd"])
    while True:
        instances.follow_moto()
        if manager.returncode is None and Path("no-heartbeat").exists():
            manager.kill()
            manager.wait()
            Path("heartbeat").unlink()
        time.sleep(0.5)


if __name__ == "__main__":
    main()
