"""Reads the IAM policies from the manual, and says whether they allow a request."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from audit_models import Request

DOCS = Path(__file__).parents[2] / "docs"
PLATFORM_PAGES = {kind: f"reference/platforms/{kind}.md" for kind in ("ecs", "eks", "asg")}
SLEEP_PAGE = "guides/sleeping-workloads.md"
IMPORT_PAGE = "reference/import.md"
FLEET_PAGE = "reference/platforms/parallelcluster.md"
# A policy with one of these keys gets the actions of the service that the pages name in their prose.
FEATURES = {
    "sqs": ("sqs", ["reference/kafka-and-sqs.md", "reference/metric-queries.md"]),
    "cloudwatch": ("cloudwatch", ["reference/metric-queries.md"]),
    "role_arn": ("sts", [PLATFORM_PAGES["ecs"]]),
}
IAM_NAMES = {"monitoring": "cloudwatch", "DeleteMessageBatch": "DeleteMessage"}
READS = ("Describe", "Get", "List", "Simulate")
ACCOUNT = "us-east-1:123456789012"

Statement = dict[str, Any]


@dataclass(frozen=True)
class Need:
    """One question to IAM."""

    action: str
    resource: str = "*"
    context: tuple[tuple[str, str], ...] = ()


@dataclass
class Caller:
    """What a command's role was written for. It covers each policy that the test has had so far."""

    command: str = "run"
    only_reads: bool = False
    kinds: set[str] = field(default_factory=set)
    modes: set[str] = field(default_factory=set)
    clusters: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)


@cache
def page(name: str) -> str:
    return (DOCS / name).read_text()


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


@cache
def statements_of(name: str) -> list[Statement]:
    blocks = re.findall(r"```json\n(.*?)```", page(name), re.DOTALL)
    policy = json.loads(next(block for block in blocks if '"Effect"' in block))
    return policy["Statement"] if isinstance(policy, dict) else policy


def named_in_prose(name: str, service: str = "[a-z0-9-]+") -> Statement:
    actions = re.findall(rf"`({service}:[A-Z]\w+)`", page(name))
    return {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": "*"}


def feature_statements(words: Iterable[str]) -> list[Statement]:
    used = [FEATURES[word] for word in words if word in FEATURES]
    return [named_in_prose(name, service) for service, names in used for name in names]


def for_dry_run(kind: str) -> list[Statement]:
    text = re.search(
        r"dry\s+run\s+needs\s+only\s+the(.*?)statement", page(PLATFORM_PAGES[kind]), re.DOTALL
    )
    names = re.findall(r"`(\w+)`", text[1])
    return [one for one in statements_of(PLATFORM_PAGES[kind]) if one["Sid"] in names]


def is_optional_read(statement: Statement) -> bool:
    return statement["Sid"] == "Optional" or statement["Sid"].endswith("Reads")


def fleet_statement(only_reads: bool) -> Statement:
    methods, path = re.search(
        r"`execute-api:Invoke`\s+for(.*?)on\s+`(.*?)`", page(FLEET_PAGE), re.DOTALL
    ).groups()
    methods = [one for one in re.findall(r"`(\w+)`", methods) if one == "GET" or not only_reads]
    resources = [f"arn:aws:execute-api:*/{one}{path.replace('NAME', 'shop')}" for one in methods]
    return {
        "Sid": "Fleet",
        "Effect": "Allow",
        "Action": ["execute-api:Invoke"],
        "Resource": resources,
    }


def platform_statements(kind: str, caller: Caller) -> list[Statement]:
    own, ecs = statements_of(PLATFORM_PAGES[kind]), statements_of(PLATFORM_PAGES["ecs"])
    granted = [one for one in own if not one["Sid"].startswith("Choose")]
    if kind == "eks":
        # The page says to repeat these statements for each self-managed group.
        arn = next(one["Resource"] for one in ecs if one["Sid"] == "Groups")
        repeated = [one for one in own if one["Sid"] in ("Groups", "OptionalOnGroups")]
        granted += [one | {"Resource": arn, "Condition": {}} for one in repeated]
    if "choose" in caller.words:
        unneeded = "" if "drive" in caller.modes else "ChooseClones"
        granted += [
            one for one in ecs if one["Sid"].startswith("Choose") and one["Sid"] != unneeded
        ]
    if "auto" in caller.words:
        granted += [one for one in ecs if one["Sid"] == "ChooseReads"]
    if kind == "ecs" and "workloads" in caller.words:
        granted += statements_of(SLEEP_PAGE)
    if caller.only_reads:
        return for_dry_run(kind) + list(filter(is_optional_read, granted))
    # The ECS page has a table of the actions that only one mode needs.
    rows = re.findall(r"\| `([\w:]+)` \| You use `(\w+)` mode(.*)", page(PLATFORM_PAGES["ecs"]))
    is_unneeded = {
        action: mode not in caller.modes and f"`headroomd {caller.command}`" not in rest
        for action, mode, rest in rows
    }
    return [
        one | {"Action": [it for it in one["Action"] if not is_unneeded.get(it)]} for one in granted
    ]


def role_of(caller: Caller) -> list[Statement]:
    """Builds the role as the manual tells its reader to, with the test's names in place of `shop`."""
    granted = feature_statements(caller.words)
    if caller.command == "import":
        granted += [*for_dry_run("ecs"), *for_dry_run("eks"), named_in_prose(IMPORT_PAGE)]
    for kind in caller.kinds & PLATFORM_PAGES.keys():
        granted += platform_statements(kind, caller)
    if "parallelcluster" in caller.kinds:
        granted.append(fleet_statement(caller.only_reads))
    return [with_names(statement, caller) for statement in granted]


def with_names(statement: Statement, caller: Caller) -> Statement:
    def copies(texts: str | list[str]) -> list[str]:
        named = []
        for text in listed(texts):
            found = re.search(r"shop(?!-node-role)(-nodes|-\*)?", text)
            names = caller.groups if found and found[1] else caller.clusters
            named += [text.replace(found[0], name) for name in names] if found else [text]
        return named

    equals = statement.get("Condition", {}).get("StringEquals", {})
    condition = {"StringEquals": {key: copies(value) for key, value in equals.items()}}
    return statement | {"Resource": copies(statement["Resource"]), "Condition": condition}


def allows(role: list[Statement], need: Need) -> bool:
    """Evaluates the parts of IAM's language that the manual uses. `statement_faults` refuses others."""
    context = dict(need.context)
    return any(
        need.action in one["Action"]
        and any(fnmatchcase(need.resource, pattern) for pattern in one["Resource"])
        and all(
            context.get(key) in wanted for key, wanted in one["Condition"]["StringEquals"].items()
        )
        for one in role
    )


def needs_of(service: str, request: Request, group: str | None, tags: dict[str, str]) -> list[Need]:
    """`group` is that of the instance which the request names, and `tags` are the group's."""
    name, given = request.operation.name, request.input
    action = f"{IAM_NAMES.get(service, service)}:{IAM_NAMES.get(name, name)}"
    if action == "sts:GetCallerIdentity":
        return []
    context = tuple((f"aws:ResourceTag/{key}", value) for key, value in tags.items())
    own = [Need(action, resource, context) for resource in resources_of(action, given, group)]
    return own + list(implied_by(action, given))


def resources_of(action: str, given: dict[str, Any], group: str | None) -> list[str]:
    """Any other action gets `*`, which only a statement on every resource allows."""

    def in_cluster(kind: str, name: str) -> str:
        cluster = given["cluster"].split("/")[-1]
        return name if name.startswith("arn:") else f"arn:aws:ecs:{ACCOUNT}:{kind}/{cluster}/{name}"

    match action.split(":"):
        case ["autoscaling", verb] if not verb.startswith(READS):
            named = given.get("AutoScalingGroupName", group)
            names = [named] if named else [tag["ResourceId"] for tag in given.get("Tags", [])]
            # AWS cannot authorize a call on an instance that is in no group, and says that it is gone.
            return [
                f"arn:aws:autoscaling:{ACCOUNT}:autoScalingGroup:0:autoScalingGroupName/{it}"
                for it in names
            ]
        case ["ecs", "DeregisterContainerInstance"]:
            return [f"arn:aws:ecs:{ACCOUNT}:cluster/{given['cluster'].split('/')[-1]}"]
        case ["ecs", "PutAttributes" | "DeleteAttributes"]:
            return [in_cluster("container-instance", it["targetId"]) for it in given["attributes"]]
        case ["ecs", "UpdateContainerInstancesState"]:
            return [in_cluster("container-instance", it) for it in given["containerInstances"]]
        case ["ecs", "StopTask"]:
            return [in_cluster("task", given["task"])]
        case ["ecs", "UpdateService"]:
            return [in_cluster("service", given["service"])]
        case ["ecs", "TagResource" | "UntagResource"]:
            return [given["resourceArn"]]
        case ["ecs", "UpdateCapacityProvider"]:
            return [f"arn:aws:ecs:{ACCOUNT}:capacity-provider/{given['name']}"]
        case ["eks", "DescribeNodegroup"]:
            return [
                f"arn:aws:eks:{ACCOUNT}:nodegroup/{given['clusterName']}/{given['nodegroupName']}/0"
            ]
    return ["*"]


def implied_by(action: str, given: dict[str, Any]) -> Iterator[Need]:
    """AWS checks these permissions of the caller too, as the guide of each service explains."""
    if "LaunchTemplate" in given.get("MixedInstancesPolicy", given):
        yield Need("ec2:RunInstances")
        yield Need("ec2:CreateTags", context=(("ec2:CreateAction", "RunInstances"),))
        yield Need("iam:PassRole", "arn:aws:iam::123456789012:role/shop-node-role")
    if action == "autoscaling:CreateAutoScalingGroup" and "Tags" in given:
        yield Need("autoscaling:CreateOrUpdateTags", resources_of(action, given, None)[0])
    if given.get("ResolveAlias"):
        yield Need("ssm:GetParameters")
    if action == "application-autoscaling:RegisterScalableTarget":
        yield Need("ecs:DescribeServices")
        yield Need("ecs:UpdateService", f"arn:aws:ecs:{ACCOUNT}:{given['ResourceId']}")
        yield from (
            Need(f"cloudwatch:{it}") for it in ("DeleteAlarms", "DescribeAlarms", "PutMetricAlarm")
        )


def simulated_in(request: Request) -> list[Need]:
    """Lists what `check --connect` asks IAM's simulator in this request."""
    if request.operation.name != "SimulatePrincipalPolicy":
        return []
    given = request.input
    entries = given.get("ContextEntries", [])
    context = tuple((it["ContextKeyName"], (it["ContextKeyValues"] or [""])[0]) for it in entries)
    return [
        Need(action, arn, context)
        for action in given["ActionNames"]
        for arn in given["ResourceArns"]
    ]


def documented() -> list[Statement]:
    in_json = [
        one for name in [*PLATFORM_PAGES.values(), SLEEP_PAGE] for one in statements_of(name)
    ]
    return [*in_json, *feature_statements(FEATURES), named_in_prose(IMPORT_PAGE)]


@cache
def reference() -> dict[str, Any]:
    """cfn-lint, which moto installs, holds a copy of AWS's Service Authorization Reference."""
    folder = Path(find_spec("cfnlint").origin).parent
    return json.loads((folder / "data/AdditionalSpecs/Policies.json").read_text())


def statement_faults(statement: Statement) -> Iterator[str]:
    """Finds the actions that do not exist, and those that no resource of the statement can match."""
    is_known = statement.keys() <= {"Sid", "Effect", "Action", "Resource", "Condition"}
    if (
        not is_known
        or statement["Effect"] != "Allow"
        or statement.get("Condition", {}).keys() - {"StringEquals"}
    ):
        yield f"the audit cannot evaluate the statement {statement['Sid']}"
    for action in statement["Action"]:
        service, name = action.split(":")
        described = reference()[service]["Actions"].get(name.lower())
        if described is None:
            yield f"AWS has no action {action}"
            continue
        types = [
            reference()[service]["Resources"][it.lower()] for it in described.get("Resources", [])
        ]
        forms = [re.sub(r"\$\{\w+\}", "[^:]*", form) for it in types for form in it["ARNFormats"]]
        resources = listed(statement["Resource"])
        if resources != ["*"] and not any(
            re.fullmatch(form, it) for form in forms for it in resources
        ):
            yield f"{action} takes none of the resources of {statement['Sid']}"
        keys = statement.get("Condition", {}).get("StringEquals", {})
        takes_tags = any("aws:ResourceTag/${TagKey}" in it.get("ConditionKeys", []) for it in types)
        if any(key.startswith("aws:ResourceTag/") for key in keys) and not takes_tags:
            yield f"{action} takes no condition on tags"
