"""Checks the AWS calls that headroomd made in the tests. tests/run runs this after them.

    audit.py LOG            each call fits the service's model, and the manual's policies allow it
    audit.py LOG --whole    and each action in the manual was needed by some call

tests/it/rig/aws/audit_log.rs and serve_moto.py write the log, which has one JSON object in each line.
"""

import json
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from audit_models import BadRequest, Request, decode
from audit_policies import (
    ACCOUNT,
    Caller,
    Need,
    Statement,
    allows,
    documented,
    needs_of,
    role_of,
    simulated_in,
)

Entry = dict[str, Any]
WRITING_COMMANDS = ("run", "release", "rehearse")
# A call with no known token comes from an adapter in a test's own process, or from an assumed role.
ANYONE = Caller(
    kinds={"ecs", "parallelcluster"},
    modes={"drive", "steer"},
    clusters={"*"},
    groups={"*"},
    words={"choose", "workloads", "sqs", "cloudwatch", "role_arn"},
)


def caller_of(arguments: list[str], policies: list[str]) -> Caller:
    """Tests keep base policies in the same folder, so `extends` need not be followed."""
    if arguments[:1] == ["-c"]:
        # The test started the binary with `sh -c SCRIPT NAME BINARY ARGUMENT...`.
        arguments = arguments[4:]
    words = set(re.findall(r"\w+", " ".join(policies + arguments)))
    caller = Caller(command=next(iter(arguments), ""), words=words)
    dry_runs = set()
    for text in policies:
        try:
            policy = tomllib.loads(text.removeprefix("\ufeff"))
            platform, pools = policy.get("platform", {}), policy.get("pools", {}).items()
            caller.kinds.add(platform.get("kind"))
            caller.modes.add(policy.get("mode"))
            caller.clusters.add(platform.get("cluster", policy.get("name", "")).split("/")[-1])
            own = [(name, pool) for name, pool in pools if "node_group" not in pool]
            caller.groups.update(pool.get("auto_scaling_group", name).strip() for name, pool in own)
            dry_runs.add(policy.get("dry_run"))
        except (tomllib.TOMLDecodeError, AttributeError, TypeError):
            # Some tests give the binary a broken policy on purpose.
            continue
    is_dry_run = "--dry-run" in arguments or (caller.command == "run" and dry_runs == {True})
    caller.only_reads = is_dry_run or caller.command not in WRITING_COMMANDS
    return replace(caller, clusters={"*"}) if caller.command == "import" else caller


@cache
def checked(service: str, method: str, path: str, target: str | None, body: str) -> Request:
    request = decode(service, method, path, target, body)
    if faults := request.faults():
        raise BadRequest("; ".join(faults))
    return request


@dataclass
class Audit:
    policies: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    commands: dict[str, Entry] = field(default_factory=dict)
    roles: dict[Any, list[Statement]] = field(default_factory=dict)
    needed: set[str] = field(default_factory=set)
    calls: int = 0
    # Each fault comes with the first command that had it.
    faults: dict[str, str] = field(default_factory=dict)

    def read(self, entries: Iterable[Entry]) -> "Audit":
        for entry in entries:
            if "policy" in entry:
                self.policies[entry["folder"]].append(entry["policy"])
            elif "arguments" in entry:
                self.commands[entry["token"]] = entry
            else:
                self.calls += 1
                for fault in self.faults_of(entry):
                    self.faults.setdefault(fault, self.describe(entry["token"]))
        return self

    def faults_of(self, call: Entry) -> list[str]:
        service, method, path = call["service"], call["method"], call["path"]
        if service == "execute-api":
            # The fake of ParallelCluster's API holds its calls to that API's own description.
            _, stage, route = path.split("/", 2)
            arn = f"arn:aws:execute-api:{ACCOUNT}:api/{stage}/{method}/{route}"
            needs, simulated = [Need("execute-api:Invoke", arn)], []
        else:
            try:
                request = checked(service, method, path, call["target"], call["body"])
            except BadRequest as fault:
                return [str(fault)]
            needs = needs_of(service, request, call["group"], call.get("tags", {}))
            simulated = simulated_in(request)
        self.needed.update(need.action for need in needs)
        token = call["token"]
        denied = [need for need in needs if not allows(self.role(token, False), need)]
        failing = [need for need in simulated if not allows(self.role(token, True), need)]
        return [f"the manual's policy denies {it.action} on {it.resource}" for it in denied] + [
            f"the manual's policy fails the check of {it.action} on {it.resource}" for it in failing
        ]

    def role(self, token: str | None, is_whole: bool) -> list[Statement]:
        """`check --connect` asks about the whole role, which must let `release` work too."""
        command = self.commands.get(token)
        policies = self.policies[command["folder"]] if command else []
        key = (command and (command["folder"], *command["arguments"]), len(policies), is_whole)
        if key not in self.roles:
            caller = caller_of(command["arguments"], policies) if command else ANYONE
            whole = replace(caller, command="release", only_reads=False)
            self.roles[key] = role_of(whole if is_whole else caller)
        return self.roles[key]

    def describe(self, token: str | None) -> str:
        if not (command := self.commands.get(token)):
            return "in a call with no known command"
        policy = (self.policies[command["folder"]] or [""])[-1]
        return f"in `headroomd {' '.join(command['arguments'])}`, with the policy {policy!r}"

    def unneeded(self) -> list[str]:
        return sorted({action for one in documented() for action in one["Action"]} - self.needed)


def main(log: str, *flags: str) -> int:
    if not Path(log).exists():
        return 0
    with open(log) as lines:
        audit = Audit().read(map(json.loads, lines))
    faults = [f"{fault}\n  {where}" for fault, where in audit.faults.items()]
    if "--whole" in flags:
        faults += [
            f"the manual grants {action}, which no call needed" for action in audit.unneeded()
        ]
    summary = (
        f"{audit.calls} AWS calls needed {len(audit.needed)} actions, with {len(faults)} faults"
    )
    for line in [*faults, summary] if audit.calls or faults else []:
        print(f"audit: {line}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
