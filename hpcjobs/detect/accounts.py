"""A profile's `accounts` and `qos`: the user's associations, and the limits that the cluster enforces."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hpcjobs.core.findings import note, warning
from hpcjobs.core.units import short_time, slurm_memory
from hpcjobs.detect.facts import Facts, Record, some_of
from hpcjobs.spec.yaml import OneLine

# By the profile's key and Slurm's column: Slurm lets one holder replace another's limit only within a column.
# The key for one type of GPU is `max_gpus:TYPE`.
Limits = dict[tuple[str, str], int]

GROUP_COLUMNS = ("GrpTRES", "GrpSubmit")

_TOTALS = {"node": "max_nodes", "cpu": "max_cpus", "gres/gpu": "max_gpus", "mem": "max_memory"}
_KEYS_BY_COLUMN = {
    # What all the jobs of a user, an account or a group may hold together, one job cannot exceed alone.
    **dict.fromkeys(("MaxTRES", "MaxTRESPU", "MaxTRESPA", "GrpTRES"), _TOTALS),
    "MaxTRESPerNode": {resource: f"{key}_per_node" for resource, key in _TOTALS.items() if resource != "node"},
    "MinTRES": {resource: key.replace("max", "min") for resource, key in _TOTALS.items()},
}
_PLAIN_COLUMNS = {
    "MaxNodes": ("max_nodes", "MaxTRES"),
    "MaxCPUs": ("max_cpus", "MaxTRES"),
    "MaxSubmit": ("max_submitted_jobs", "MaxSubmitPU"),
    **{column: ("max_submitted_jobs", column) for column in ("MaxSubmitPU", "MaxSubmitPA", "GrpSubmit")},
}

_OVERRIDES = {
    "partitiontimelimit": "max_time",
    "partitionminnodes": "min_nodes",
    "partitionmaxnodes": "max_nodes",
    "overpartqos": "limits_qos",
}
# From this version on, AllowAccounts and DenyAccounts also cover the accounts below those that they name.
_FIRST_WITH_SUBACCOUNTS = (23, 2)


def limits_of(row: Record) -> Limits:
    found = {("max_time", "MaxWall"): row.seconds("MaxWall")}
    found |= {slot: row.number(column) for column, slot in _PLAIN_COLUMNS.items() if row.text(column)}
    for column, keys in _KEYS_BY_COLUMN.items():
        amounts = row.nested(column)
        for resource in amounts.fields:
            if resource in keys:
                found[keys[resource], column] = (amounts.memory if resource == "mem" else amounts.number)(resource)
            elif resource.startswith("gres/gpu:") and keys is _TOTALS:
                found[f"max_gpus:{resource.partition(':')[2]}", column] = amounts.number(resource)
    return {slot: amount for slot, amount in found.items() if amount is not None}


def tightest(limits: Limits) -> dict[str, int]:
    amounts: dict[str, int] = {}
    for (key, _), amount in limits.items():
        amounts[key] = min(amount, amounts.get(key, amount))
    return amounts


def as_keys(limits: Limits, gpu_names: dict[str, str]) -> dict[str, Any]:
    """`gpu_names` gives the nodes' spelling of each type, which accounting keeps in lower case."""
    keys: dict[str, Any] = {}
    for key, amount in tightest(limits).items():
        if gpu := key.partition(":")[2]:
            keys.setdefault("max_gpus_by_type", {})[gpu_names.get(gpu, gpu)] = amount
        else:
            keys[key] = short_time(amount) if key == "max_time" else slurm_memory(amount) if "memory" in key else amount
    return keys


def hidden_keys(holders: list[Limits]) -> list[str]:
    """Where Slurm is stricter than a profile, which takes each key from the first of the holders that sets it."""
    in_slurm: Limits = {}
    in_profile: dict[str, int] = {}
    for limits in reversed(holders):
        in_slurm |= limits
        in_profile |= tightest(limits)
    return [key for key, amount in tightest(in_slurm).items() if amount < in_profile[key]]


class Association(NamedTuple):
    account: str
    partition: str  # Empty when it holds in every partition.
    parents: tuple[str, ...]
    limits: Limits
    qos: tuple[str, ...] | None
    default_qos: str


def own_associations(facts: Facts) -> list[Association]:
    rows = _rows_of_this_cluster(facts)
    user = _user(rows, facts)
    accounts = {row.text("Account").lower(): row for row in rows if row.has("User") and not row.text("User")}
    own = [row for row in rows if not row.has("User") or (user and row.text("User").lower() == user)]
    merged: dict[tuple[str, str], Record] = {}
    for row in own:
        key = (row.text("Account").lower(), row.text("Partition").lower())
        merged[key] = row._replace(fields=(merged[key].fields if key in merged else {}) | row.fields)
    return [_association(row, accounts) for _, row in sorted(merged.items())]


def default_account(facts: Facts) -> str | None:
    users = {row.text("User") for row in facts.associations if row.text("User")}
    known = {account for user, account in facts.default_accounts.items() if user in users or not users}
    return known.pop() if len(known) == 1 else None


def _rows_of_this_cluster(facts: Facts) -> list[Record]:
    clusters = sorted({row.text("Cluster").lower() for row in facts.associations} - {""})
    wanted = facts.cluster_name or "".join(clusters[:1] if len(clusters) == 1 else ())
    if clusters and wanted not in clusters:
        message = f"accounts are left out: they are those of {some_of(clusters)}, and this is {wanted or 'unnamed'}"
        fix = "save them with `sacctmgr -P show association where user=$USER cluster=NAME`"
        facts.notes.append(warning("no-accounting", facts.associations[0].place, message, fix))
    return [row for row in facts.associations if row.text("Cluster").lower() in ("", wanted)]


def _user(rows: list[Record], facts: Facts) -> str | None:
    users = sorted({row.text("User").lower() for row in rows} - {""})
    if len(users) > 1:
        message = f"accounts are left out: they are those of several users ({some_of(users)})"
        fix = "save your own with `sacctmgr -P show association where user=$USER`"
        facts.notes.append(warning("no-accounting", rows[0].place, message, fix))
    return users[0] if len(users) == 1 else None


def _association(row: Record, accounts: dict[str, Record]) -> Association:
    account = name = row.text("Account").lower()
    names: dict[str, None] = {}
    while name and name not in names:
        names[name] = None
        name = accounts[name].text("ParentName").lower() if name in accounts else ""
    chain = [row, *(accounts[name] for name in names if name in accounts)]
    limits: Limits = {}
    for holder in chain:
        for (key, column), amount in limits_of(holder).items():
            # The nearest per-job limit replaces those above it, but every group limit holds.
            nearer = limits.setdefault((key, column), amount)
            if column in GROUP_COLUMNS:
                limits[key, column] = min(nearer, amount)
    qos = next(filter(None, (holder.words("QOS") for holder in chain)), [])
    is_whole_list = qos and not any(name[0] in "+-" for name in qos)
    default_qos = next(filter(None, (holder.text("DefQOS").lower() for holder in chain)), "")
    partition = row.text("Partition").lower()
    return Association(account, partition, tuple(names)[1:], limits, tuple(qos) if is_whole_list else None, default_qos)


class Accounting:
    def __init__(self, facts: Facts, gpu_names: dict[str, str]) -> None:
        self._facts, self._gpu_names = facts, gpu_names
        # Whoever saves sacctmgr's output means it to count.
        self._enforced = {"associations", "limits", "qos"} if facts.enforced is None else facts.enforced
        self.associations = own_associations(facts) if self._enforced else []
        self._version = tuple(map(int, facts.slurm_version.split("."))) if facts.slurm_version else None

    def accounts(self, partition: Record, key: str) -> list[str]:
        """AllowAccounts or DenyAccounts, with those of the user's accounts that it covers through a parent."""
        named = partition.words(key)
        covers_children = self._covers_children(key)
        below = [each.account for each in self.associations if covers_children and set(each.parents) & set(named)]
        return list(dict.fromkeys(named + below))

    def _covers_children(self, key: str) -> bool:
        return self._version >= _FIRST_WITH_SUBACCOUNTS if self._version else key == "AllowAccounts"

    def may_use(self, name: str, partition: Record) -> bool:
        """Whether some account and QOS of the user's may; True when they are not known."""
        return not self.associations or any(self._ways_into(name, partition))

    def accounts_with_gpus(self, name: str, partition: Record, slurm_type: str) -> list[str]:
        """Those that may use the partition under some QOS, with no limit of 0 on such GPUs."""
        keys, of_partition = ("max_gpus", f"max_gpus:{slurm_type.lower()}"), partition.text("QOS").lower()
        found = []
        for association, qos in self._ways_into(name, partition):
            step = -1 if qos in self._facts.qos and "overpartqos" in self._facts.qos[qos].words("Flags") else 1
            lower, higher = (self._qos_limits(each) for each in (qos, of_partition)[::step])
            limits = tightest(self._applied(association.limits) | lower | higher)
            if 0 not in map(limits.get, keys):
                found.append(association.account)
        return list(dict.fromkeys(found))

    def _ways_into(self, name: str, partition: Record) -> Iterator[tuple[Association, str]]:
        """Each association and QOS that the partition admits. The QOS is empty where they are not known."""

        def admits(name: str, allowed: list[str], denied: list[str]) -> bool:
            return name not in denied if allowed in ([], ["all"]) else name in allowed

        accounts = self.accounts(partition, "AllowAccounts"), self.accounts(partition, "DenyAccounts")
        qos = partition.words("AllowQos"), partition.words("DenyQos")
        for each in self.associations:
            if each.partition in ("", name.lower()) and admits(each.account, *accounts):
                yield from ((each, own) for own in each.qos or ("",) if not own or admits(own, *qos))

    def keys(self, partitions: dict[str, Record]) -> dict[str, Any]:
        accounts = {each.account: self._account(each.account, list(partitions)) for each in self.associations}
        default = default_account(self._facts)
        of_partitions = {record.text("QOS").lower() for record in partitions.values()} - {""}
        in_use = of_partitions.union(*map(self._usable_qos, self.associations)) if accounts else self._facts.qos
        qos = {name: self._qos(name) for name in self._facts.qos if name in in_use and self._enforced}
        self._note_gaps(of_partitions)
        self._note_unknown_parents(partitions)
        return {
            "require_account": bool(accounts and default and default not in accounts),
            "default_account": default if default in accounts else None,
            "accounts": accounts,
            "qos": {name: keys for name, keys in qos.items() if keys},
        }

    def _account(self, account: str, partitions: list[str]) -> dict[str, Any]:
        terms = {each.partition: self._terms(each) for each in self.associations if each.account == account}
        if list(terms) == [""]:
            return terms[""]
        chosen = {name: terms.get(name.lower(), terms.get("")) for name in partitions}
        return {"partitions": {name: each for name, each in chosen.items() if each is not None}}

    def _terms(self, association: Association) -> OneLine:
        terms = OneLine()
        own = association.qos or ()
        if allowed := own if "qos" in self._enforced else tuple(self._facts.qos):
            terms["qos"] = list(allowed)
        if default := association.default_qos or (own[0] if len(own) == 1 and allowed != own else ""):
            terms["default_qos"] = default
        return OneLine(terms | as_keys(self._applied(association.limits), self._gpu_names))

    def _usable_qos(self, association: Association) -> list[str]:
        return list(association.qos if association.qos and "qos" in self._enforced else self._facts.qos)

    def _qos(self, name: str) -> OneLine:
        overrides = [key for flag, key in _OVERRIDES.items() if flag in self._facts.qos[name].words("Flags")]
        return OneLine(
            as_keys(self._qos_limits(name), self._gpu_names) | ({"overrides": overrides} if overrides else {})
        )

    def _qos_limits(self, name: str) -> Limits:
        return self._applied(limits_of(self._facts.qos[name])) if name in self._facts.qos else {}

    def _applied(self, limits: Limits) -> Limits:
        return limits if "limits" in self._enforced else {}

    def _note_unknown_parents(self, partitions: dict[str, Record]) -> None:
        orphans = {each.account for each in self.associations if not each.parents} - {"root"}
        doubtful = [
            name
            for name, record in partitions.items()
            if record.words("AllowAccounts") not in ([], ["all"]) and orphans - set(record.words("AllowAccounts"))
        ]
        if doubtful and self._covers_children("AllowAccounts"):
            message = f"your accounts' parents are unknown, and one of them may give you access to {some_of(doubtful)}"
            fix = "if it does, add your own account to that partition's `allow_accounts`"
            self._facts.notes.append(note("no-accounting", self._facts.place, message, fix))

    def _note_gaps(self, of_partitions: set[str]) -> None:
        facts = self._facts
        if facts.user is None and not self._enforced and (facts.associations or facts.qos):
            message = "accounts and QOS are left out, since AccountingStorageEnforce is not set"
            facts.notes.append(note("no-accounting", facts.place, message, "add them by hand if they are enforced"))
        elif facts.user is None and not facts.qos and (facts.enforced or facts.associations or of_partitions):
            fix = "add the output of `sacctmgr -P show qos` and `sacctmgr -P show association where user=$USER`"
            facts.notes.append(note("no-accounting", facts.place, "the limits of each QOS are unknown", fix))
        limits = {name: self._qos_limits(name) for name in facts.qos}
        hidden = []
        for association in self.associations:
            for name in filter(facts.qos.__contains__, self._usable_qos(association)):
                step = -1 if "overpartqos" in facts.qos[name].words("Flags") else 1
                for other in sorted(of_partitions | {""}):
                    holders = [*[limits.get(other, {}), limits[name]][::step], self._applied(association.limits)]
                    hidden += [f"{key} of {association.account} under QOS {name}" for key in hidden_keys(holders)]
        if hidden:
            message = f"per-job and per-user or group limits overlap, and Slurm allows less than {some_of(hidden, 3)}"
            facts.notes.append(note("looser-than-slurm", facts.place, message, "lower these keys by hand"))
