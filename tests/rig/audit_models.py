"""Decodes a request to AWS, and holds it to the service's published model, which botocore ships."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote

import botocore.session
import regex
from botocore.model import OperationModel, ServiceModel, Shape

# These services sign their requests with another name than the one that botocore gives them.
MODEL_NAMES = {"elasticloadbalancing": "elbv2", "monitoring": "cloudwatch"}
TYPES = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "long": int,
    "float": float | int,
    "double": float | int,
    "timestamp": datetime | float | int,
}
# The models' patterns are Java's, which spells this range of characters in UTF-16.
SURROGATE_PAIRS = (r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
# The models leave out these maximums of a number or a list's length, which AWS states only in prose.
MAXIMUMS = {
    "DescribeAutoScalingGroups.AutoScalingGroupNames": 50,
    "DescribeInstanceRefreshes.MaxRecords": 100,
    "DescribeScalingActivities.MaxRecords": 100,
    "DescribeInstances.Filters.Values": 200,
    "DeleteAttributes.attributes": 10,
    "DescribeCapacityProviders.capacityProviders": 100,
    "DescribeClusters.clusters": 100,
    "DescribeContainerInstances.containerInstances": 100,
    "DescribeServices.services": 10,
    "DescribeTasks.tasks": 100,
    "GetTaskProtection.tasks": 100,
    "ListClusters.maxResults": 100,
    "ListContainerInstances.maxResults": 100,
    "ListServices.maxResults": 100,
    "ListTasks.maxResults": 100,
    "PutAttributes.attributes": 10,
    "UpdateContainerInstancesState.containerInstances": 10,
    "DeleteMessageBatch.Entries": 10,
    "ReceiveMessage.MaxNumberOfMessages": 10,
    "ReceiveMessage.WaitTimeSeconds": 20,
    "GetMetricData.MetricDataQueries": 500,
}


class BadRequest(Exception):
    """The request names no operation of the service."""


@dataclass(frozen=True)
class Request:
    operation: OperationModel
    input: dict[str, Any]

    def faults(self) -> list[str]:
        return list(faults_of(self.input, self.operation.input_shape, self.operation.name))


@cache
def model_of(service: str) -> ServiceModel:
    return botocore.session.get_session().get_service_model(MODEL_NAMES.get(service, service))


def decode(service: str, method: str, path: str, target: str | None, body: str) -> Request:
    model = model_of(service)
    protocols = model.metadata.get("protocols", [model.protocol])
    if "rest-json" in protocols:
        return decode_rest(model, method, path, body)
    if method != "POST":
        raise BadRequest(f"{service} takes no {method}")
    if target:
        prefix, _, name = target.partition(".")
        if "json" not in protocols or prefix != model.metadata["targetPrefix"]:
            raise BadRequest(f"{service} has no target {target}")
        return Request(operation_of(model, name), json.loads(body))
    form = nested(parse_qsl(body, keep_blank_values=True))
    operation, version = operation_of(model, form.pop("Action", "")), form.pop("Version", None)
    if version != model.api_version or not {"query", "ec2"} & set(protocols):
        raise BadRequest(f"{service} has no Query API of version {version}")
    return Request(operation, from_form(form, operation.input_shape, "ec2" in protocols))


def operation_of(model: ServiceModel, name: str) -> OperationModel:
    if name not in model.operation_names:
        raise BadRequest(f"{model.service_name} has no action {name}")
    return model.operation_model(name)


def decode_rest(model: ServiceModel, method: str, path: str, body: str) -> Request:
    for operation in map(model.operation_model, model.operation_names):
        route = re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]+)", operation.http["requestUri"])
        if operation.http["method"] == method and (found := re.fullmatch(route, path)):
            members = operation.input_shape.members.items()
            names = {shape.serialization.get("name"): name for name, shape in members}
            in_path = {names[key]: unquote(text) for key, text in found.groupdict().items()}
            return Request(operation, in_path | json.loads(body or "{}"))
    raise BadRequest(f"{model.service_name} has no route {method} {path}")


def nested(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """Splits a form's keys at their dots."""
    root: dict[str, Any] = {}
    for key, text in pairs:
        *parents, last = key.split(".")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        if last in node:
            raise BadRequest(f"the form repeats {key}")
        node[last] = text
    return root


def name_in_form(name: str, shape: Shape, is_ec2: bool) -> str:
    name = shape.serialization.get("name", name)
    return shape.serialization.get("queryName", name[0].upper() + name[1:]) if is_ec2 else name


def from_form(node: Any, shape: Shape | None, is_ec2: bool) -> Any:
    """Whatever does not fit the shape stays as it is, for `faults_of` to report."""
    kind = shape and shape.type_name
    if kind == "structure" and isinstance(node, dict):
        names = {name_in_form(name, one, is_ec2): name for name, one in shape.members.items()}
        known = {names[key]: value for key, value in node.items() if key in names}
        # The brackets keep a member's own name from passing where the form must use another.
        unknown = {f"[{key}]": value for key, value in node.items() if key not in names}
        return unknown | {
            name: from_form(it, shape.members[name], is_ec2) for name, it in known.items()
        }
    if kind == "list" and node == "":
        return []
    if kind == "list" and isinstance(node, dict):
        items = node if is_ec2 else node.get("member") if len(node) == 1 else None
        numbers = [str(number) for number in range(1, len(items or ()) + 1)]
        if isinstance(items, dict) and set(items) == set(numbers):
            return [from_form(items[number], shape.member, is_ec2) for number in numbers]
    parse = {
        "boolean": {"true": True, "false": False}.__getitem__,
        "integer": int,
        "long": int,
        "float": float,
        "double": float,
        "timestamp": datetime.fromisoformat,
    }
    try:
        return parse[kind](node)
    except (KeyError, TypeError, ValueError):
        return node


def faults_of(value: Any, shape: Shape | None, path: str) -> Iterator[str]:
    if shape is None:
        yield from (f"{path} has no member {name}" for name in value)
        return
    kind, rules = shape.type_name, shape.metadata
    if not isinstance(value, TYPES[kind]) or isinstance(value, bool) != (kind == "boolean"):
        yield f"{path} is not of type {kind}"
        return
    if kind == "structure":
        yield from (f"{path} lacks {name}" for name in shape.required_members if name not in value)
        for name, member in value.items():
            if name in shape.members:
                yield from faults_of(member, shape.members[name], f"{path}.{name}")
            else:
                yield f"{path} has no member {name}"
    elif kind not in ("boolean", "timestamp"):
        size = len(value) if kind in ("list", "map", "string") else value
        least, most = rules.get("min", size), rules.get("max", size)
        if kind != "string":
            most = min(most, MAXIMUMS.get(path, most))
        if not least <= size <= most:
            yield f"{path} is {'below' if size < least else 'above'} its limit, at {size}"
    if kind == "list":
        for item in value:
            yield from faults_of(item, shape.member, path)
    elif kind == "map":
        for key, item in value.items():
            yield from faults_of(key, shape.key, path)
            yield from faults_of(item, shape.value, path)
    elif kind == "string":
        # The names of instance types come from the account, and AWS adds more all the time.
        is_listed = value in rules.get("enum", [value]) or shape.name == "InstanceType"
        pattern = rules.get("pattern", "(?s).*").replace(*SURROGATE_PAIRS)
        if not is_listed or not regex.fullmatch(pattern, value):
            yield f"{path} cannot be {value!r}"
