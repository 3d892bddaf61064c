"""Logs headroomd's calls to moto for audit.py, as tests/it/rig/aws/audit_log.rs does for the fakes."""

import io
import json
import os
from typing import Any
from urllib.parse import parse_qsl

from moto.autoscaling.models import FakeAutoScalingGroup as Group
from moto.autoscaling.models import autoscaling_backends
from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from moto_groups import LOCK, Method, around

LOG = os.environ.get("HEADROOMD_TEST_AWS_CALLS")
logged: set[int] = set()


def written_group(region: str, form: dict[str, str]) -> Group | None:
    groups = autoscaling_backends[DEFAULT_ACCOUNT_ID][region].autoscaling_groups
    if name := form.get("AutoScalingGroupName", form.get("Tags.member.1.ResourceId")):
        return groups.get(name)
    members = (
        (group, one.instance.id) for group in groups.values() for one in group.instance_states
    )
    return next((group for group, member in members if member == form.get("InstanceId")), None)


def log_call(self: object, original: Method, environ: dict[str, Any], respond: Method) -> Any:
    # The tests' own calls carry no token.
    token = environ.get("HTTP_X_AMZ_SECURITY_TOKEN", "")
    if token.startswith("rig-"):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)).decode()
        environ["wsgi.input"] = io.BytesIO(body.encode())
        region, service = environ["HTTP_AUTHORIZATION"].split("/")[2:4]
        entry = {"token": token, "service": service, "body": body, "group": None}
        entry |= {"method": environ["REQUEST_METHOD"], "path": environ["RAW_URI"].split("?")[0]}
        entry["target"] = environ.get("HTTP_X_AMZ_TARGET")
        if service == "autoscaling" and not body.startswith("Action=Describe"):
            with LOCK:
                if group := written_group(region, dict(parse_qsl(body))):
                    tags = {one["Key"]: one.get("Value", "") for one in group.tags}
                    entry |= {"group": group.name, "tags": tags}
            if not group and not body.startswith("Action=CreateAutoScalingGroup"):
                # The test has removed the group, so no condition on its tags can be judged.
                return original(self, environ, respond)
        append(json.dumps(entry) + "\n")
    return original(self, environ, respond)


def append(line: str) -> None:
    if hash(line) not in logged:
        logged.add(hash(line))
        with open(LOG, "ab", buffering=0) as log:
            log.write(line.encode())


def install() -> None:
    if LOG:
        around(DomainDispatcherApplication, "__call__", log_call)
