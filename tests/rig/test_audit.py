"""Shows that the audit of AWS calls passes good calls, and refuses each kind of bad one."""

import json
import unittest
from typing import Any

from audit import Audit, Entry
from audit_models import MAXIMUMS, model_of
from audit_policies import (
    PLATFORM_PAGES,
    READS,
    documented,
    for_dry_run,
    is_optional_read,
    statement_faults,
)

ECS = "name = 'east'\nmode = 'drive'\nplatform.kind = 'ecs'\npools.web.max_nodes = 1\n"
EKS = ECS.replace("ecs", "eks").replace("max_nodes = 1", "node_group = 'web'")
STEER = ECS.replace("drive", "steer")
FLEET = ECS.replace("ecs", "parallelcluster")
VERSIONS = {"autoscaling": "2011-01-01", "ec2": "2016-11-15", "iam": "2010-05-08"}


def call(service: str, method: str = "POST", path: str = "/", **parts: Any) -> Entry:
    blank = {"token": "a", "target": None, "body": "", "group": None}
    return blank | {"service": service, "method": method, "path": path} | parts


def query(service: str, action: str, form: str, **parts: Any) -> Entry:
    return call(service, body=f"Action={action}&Version={VERSIONS[service]}&{form}", **parts)


def ecs(action: str, **members: Any) -> Entry:
    body = json.dumps({"cluster": "east"} | members)
    return call("ecs", target=f"AmazonEC2ContainerServiceV20141113.{action}", body=body)


def resize(group: str, to: str = "1", **parts: Any) -> Entry:
    form = f"AutoScalingGroupName={group}&DesiredCapacity={to}"
    return query("autoscaling", "SetDesiredCapacity", form, **parts)


def audit(entry: Entry, policy: str = ECS, command: str = "run") -> Audit:
    started = {"token": "a", "folder": "f", "arguments": command.split()}
    return Audit().read([{"folder": "f", "policy": policy}, started, entry])


class Test(unittest.TestCase):
    def passes(self, entry: Entry, *caller: str) -> None:
        self.assertEqual(audit(entry, *caller).faults, {})

    def fails(self, text: str, entry: Entry, *caller: str) -> None:
        self.assertIn(text, "\n".join(audit(entry, *caller).faults))

    def test_a_json_request_must_fit_the_model(self) -> None:
        self.passes(ecs("DescribeServices", services=["web"] * 10, include=["TAGS"]))
        self.fails("services is above its limit", ecs("DescribeServices", services=["web"] * 11))
        self.fails("no action DescribeService", ecs("DescribeService"))
        self.fails("no target", ecs("ListTasks") | {"target": "Ecs.ListTasks"})
        self.fails("lacks services", ecs("DescribeServices"))
        self.fails("no member service", ecs("ListTasks", service="web"))
        self.fails("not of type integer", ecs("ListTasks", maxResults="1"))
        self.fails("not of type integer", ecs("ListTasks", maxResults=True))
        self.fails("cannot be 'running'", ecs("ListTasks", desiredStatus="running"))
        self.fails("cannot be '{}'", ecs("TagResource", resourceArn="a", tags=[{"value": "{}"}]))

    def test_a_form_must_fit_the_model(self) -> None:
        def types(form: str) -> Entry:
            return query("ec2", "DescribeInstanceTypes", form)

        self.passes(types("InstanceType.1=m5.large&MaxResults=100"))
        self.fails("no member [InstanceTypes]", types("InstanceTypes.1=m5.large"))
        self.fails("not of type list", types("InstanceType.0=m5.large"))
        self.fails("not of type list", types("InstanceType.member.1=m5.large"))
        self.fails("MaxResults is above its limit", types("MaxResults=101"))
        self.fails("MaxResults is below its limit", types("MaxResults=4"))
        self.fails("repeats MaxResults", types("MaxResults=5&MaxResults=5"))
        self.fails("not of type boolean", types("DryRun=yes"))
        self.fails(
            "not of type timestamp", query("ec2", "DescribeSpotPriceHistory", "StartTime=now")
        )
        self.fails(
            "version 2011-01-01", call("ec2", body="Action=DescribeImages&Version=2011-01-01")
        )
        self.fails("not of type integer", resize("web", "1.5"))
        self.fails("Name is above its limit", resize("w" * 256))

    def test_a_path_must_be_a_route_of_the_model(self) -> None:
        self.passes(call("eks", "GET", "/clusters/east/node-groups/web"), EKS)
        self.fails("no route", call("eks", "GET", "/clusters/east/nodegroups/web"), EKS)

    def test_each_maximum_from_prose_names_a_member_of_a_model(self) -> None:
        models = list(map(model_of, ("autoscaling", "ec2", "ecs", "monitoring", "sqs")))
        for action, *members in (path.split(".") for path in MAXIMUMS):
            model = next(model for model in models if action in model.operation_names)
            shape = model.operation_model(action).input_shape
            for member in members:
                shape = getattr(shape, "member", shape).members[member]
            self.assertIn(shape.type_name, ("list", "integer"))

    def test_the_action_and_the_resource_must_be_granted(self) -> None:
        self.passes(resize("web"))
        self.fails("denies autoscaling:SetDesiredCapacity", resize("other"))
        self.fails("denies ecs:DeleteCluster", ecs("DeleteCluster"))
        self.fails("denies ecs:ListTasks", ecs("ListTasks"), EKS)
        self.passes(ecs("StopTask", task="1"))
        self.fails("denies ecs:StopTask", ecs("StopTask", task="1", cluster="west"))
        form = "InstanceId=i-1&ShouldDecrementDesiredCapacity=true"
        terminate = query("autoscaling", "TerminateInstanceInAutoScalingGroup", form)
        self.passes(terminate | {"group": "web"})
        self.fails("denies", terminate | {"group": "other"})
        self.passes(call("execute-api", "PATCH", "/prod/v3/clusters/east/computefleet"), FLEET)
        self.fails("denies", call("execute-api", "DELETE", "/prod/v3/clusters/east"), FLEET)

    def test_a_condition_must_hold(self) -> None:
        self.passes(resize("eks-web", tags={"eks:cluster-name": "east"}), EKS)
        self.fails("denies", resize("eks-web", tags={"eks:cluster-name": "west"}), EKS)
        self.fails("denies", resize("eks-web"), EKS)

    def test_a_mode_or_a_dry_run_gets_only_its_own_part(self) -> None:
        self.fails("denies", resize("web"), STEER)
        self.passes(resize("web"), STEER, "release")
        self.passes(ecs("ListTasks"), ECS, "run --dry-run")
        self.fails("denies", resize("web"), ECS, "run --dry-run")
        self.fails("denies", resize("web"), f"dry_run = true\n{ECS}")
        self.fails("denies", resize("web"), ECS, "check --connect")

    def test_an_implied_permission_must_be_granted(self) -> None:
        named = "MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.Version=1"
        update = query("autoscaling", "UpdateAutoScalingGroup", f"AutoScalingGroupName=web&{named}")
        self.fails("denies iam:PassRole", update)
        self.passes(update, f"{ECS}pools.web.choose = {{}}")

    def test_the_policy_must_pass_the_check_of_permissions(self) -> None:
        form = "PolicySourceArn=arn:aws:iam::1:role/headroomd&ActionNames.member.1=ecs:StopTask"
        form += "&ResourceArns.member.1=arn:aws:ecs:us-east-1:1:task/"
        self.passes(query("iam", "SimulatePrincipalPolicy", f"{form}east/1"), ECS, "check")
        self.fails(
            "fails the check", query("iam", "SimulatePrincipalPolicy", f"{form}1"), ECS, "check"
        )

    def test_an_action_that_no_call_needed_is_named(self) -> None:
        unneeded = audit(resize("web")).unneeded()
        self.assertIn("ecs:StopTask", unneeded)
        self.assertNotIn("autoscaling:SetDesiredCapacity", unneeded)

    def test_the_manual_fits_the_service_authorization_reference(self) -> None:
        self.assertEqual([fault for one in documented() for fault in statement_faults(one)], [])
        good = {"Sid": "A", "Effect": "Allow", "Action": ["ecs:ListClusters"], "Resource": "*"}
        for change in [
            {"Action": ["sqs:DeleteMessageBatch"]},
            {"Resource": "arn:aws:ecs:*:*:cluster/shop"},
            {"Action": ["ecs:StopTask"], "Resource": "arn:aws:ecs:*:*:cluster/shop"},
            {"Condition": {"StringEquals": {"aws:ResourceTag/team": "web"}}},
            {"Effect": "Deny"},
        ]:
            self.assertEqual(len(list(statement_faults(good | change))), 1, change)

    def test_the_statements_for_a_dry_run_only_read(self) -> None:
        needed = [one for kind in PLATFORM_PAGES for one in for_dry_run(kind)]
        for statement in [*needed, *filter(is_optional_read, documented())]:
            verbs = [action.split(":")[1] for action in statement["Action"]]
            self.assertEqual([verb for verb in verbs if not verb.startswith(READS)], [])


if __name__ == "__main__":
    unittest.main()
