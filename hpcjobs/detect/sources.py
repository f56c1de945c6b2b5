"""Where the facts come from: the live cluster, or saved files, each recognised by what it holds."""

import contextlib
import grp
import os
import pwd
from pathlib import Path

from hpcjobs.core.findings import Place, Refusal, note, refusal, warning
from hpcjobs.detect.facts import Facts, User
from hpcjobs.detect.slurm_conf import ConfFile, is_configuration, read_lines, read_statements
from hpcjobs.detect.slurm_output import is_scontrol_output, read_scontrol, take_tables
from hpcjobs.slurm.client import SlurmError, call

_CONFIGLESS_COPY = "/run/slurm/conf/slurm.conf"
_ASSOCIATION_FORMAT = (
    "format=Cluster,Account,User,Partition,ParentName,QOS,DefaultQOS,MaxWall,MaxTRES,MaxTRESPerNode,MaxSubmitJobs,"
    "GrpTRES,GrpSubmitJobs"
)
_QOS_FORMAT = (
    "format=Name,Flags,MaxWall,MaxTRESPerJob,MaxTRESPerNode,MaxTRESPerUser,MaxTRESPerAccount,MinTRESPerJob,GrpTRES,"
    "MaxSubmitJobsPerUser,MaxSubmitJobsPerAccount,GrpSubmitJobs"
)

_WHAT_TO_SAVE = (
    "on the cluster run `(scontrol show config; scontrol -a show partition; scontrol -a show node) > cluster.txt`, "
    "and give that file; sinfo's output and --json are not read"
)


def ask_slurm() -> Facts:
    user = current_user()
    facts = Facts(Place("cluster detect"), user)
    for entity in ("config", "partition", "node"):
        source = f"scontrol show {entity}"
        try:
            output = _show(entity)
        except SlurmError as problem:
            if f"{entity}s" in facts.setting("PrivateData").words("PrivateData"):
                _read_configured(f"{entity}s", facts)
                continue
            fix = "run this on a login node of the cluster, or give saved output with `--from FILE...`"
            raise refusal("slurm-unreachable", Place(source), problem.last_line, fix) from None
        read_scontrol(output.split("\n"), source, facts)
    if not facts.partitions:
        fix = "ask the site whether you may use this cluster, or give its slurm.conf with `--from`"
        raise refusal("no-partitions", Place("scontrol show partition"), "Slurm shows you no partition", fix)
    if facts.enforced:
        _ask_accounting(user, facts)
    return facts


def _show(entity: str) -> str:
    """--all, since a hidden partition takes jobs like any other; --future, since partitions list such nodes."""
    if entity == "node":
        with contextlib.suppress(SlurmError):  # Older versions lack --future.
            return call("scontrol", "--all", "--future", "show", entity).stdout
    return call("scontrol", "--all", "show", entity).stdout


def _read_configured(kind: str, facts: Facts) -> None:
    """Under PrivateData the controller lists no `nodes`, or no `partitions`. The users' own slurm.conf does."""
    paths = (os.environ.get("SLURM_CONF"), facts.setting("SLURM_CONF").text("SLURM_CONF"), _CONFIGLESS_COPY)
    message = f"the site does not show its {kind} (PrivateData={kind})"
    fix = "compare the profile with the site's documentation"
    for path in map(Path, filter(None, paths)):
        configured = Facts(facts.place)
        with contextlib.suppress(Refusal):
            conf = ConfFile(path, read_lines(path))
            read_statements(conf.statements, configured)
            if getattr(configured, kind) and configured.cluster_name in ("", facts.cluster_name):
                setattr(facts, kind, getattr(configured, kind))
                facts.node_sets = configured.node_sets
                told = note("incomplete-input", facts.place, f"{message}, so they are read from {path}", fix)
                facts.notes += [told, *conf.notes]
                return
    facts.notes.append(warning("incomplete-input", facts.place, f"{message}, and no slurm.conf here lists them", fix))


def current_user() -> User:
    ids = {os.getgid(), *os.getgroups()}
    try:
        entry = pwd.getpwuid(os.getuid())
        name = entry.pw_name
        ids.update(os.getgrouplist(name, entry.pw_gid))
    except (KeyError, OSError):
        name = os.environ.get("USER") or str(os.getuid())
    groups = set(map(str, ids))
    for group_id in ids:
        with contextlib.suppress(KeyError):
            groups.add(grp.getgrgid(group_id).gr_name)
    return User(name, frozenset(groups))


def _ask_accounting(user: User, facts: Facts) -> None:
    here = [f"cluster={facts.cluster_name}"] if facts.cluster_name else []
    queries = {
        "your accounts": ("association", "where", f"user={user.name}", *here, _ASSOCIATION_FORMAT),
        "the limits of each QOS": ("qos", _QOS_FORMAT),
        "your default account": ("user", "where", f"name={user.name}", "format=User,DefaultAccount"),
        # An empty user selects the accounts' own rows, which name their parents and hold their group limits.
        "the limits of parent accounts": ("association", "where", "user=", *here, _ASSOCIATION_FORMAT),
    }
    for index, query in enumerate(queries.values()):
        source = f"sacctmgr show {query[0]}"
        try:
            _ask_table(query, facts)
        except SlurmError as problem:
            # The other queries would fail too, perhaps each after a long wait.
            message = f"{problem.last_line}; so the profile lacks {', '.join(list(queries)[index:])}"
            fix = "detect again when sacctmgr works, or add `accounts` and `qos` by hand"
            facts.notes.append(warning("no-accounting", Place(source), message, fix))
            if index < 2:
                facts.associations.clear()  # A QOS can lift an account's limits, so those alone would be too strict.
            return
        if index == 0 and not facts.associations:
            message = f"Slurm lists no account for {user.name}, and accepts no job without one"
            facts.notes.append(warning("no-accounting", Place(source), message, "ask the site for an account"))


def ask_access(user: User, facts: Facts) -> None:
    """Only what tells where the user may run, in two calls. Raises SlurmError."""
    here = [f"cluster={facts.cluster_name}"] if facts.cluster_name else []
    own_and_parents = ("association", "where", "user=", f"user={user.name}", *here, _ASSOCIATION_FORMAT)
    for query in (("qos", _QOS_FORMAT), own_and_parents):
        _ask_table(query, facts)


def _ask_table(query: tuple[str, ...], facts: Facts) -> None:
    lines = call("sacctmgr", "-P", "show", *query).stdout.split("\n")
    if take_tables(lines, f"sacctmgr show {query[0]}", facts) is None:
        raise SlurmError("it printed no table")


def read_saved(paths: list[Path]) -> Facts:
    facts = Facts(Place(str(paths[0]) if len(paths) == 1 else "--from"))
    unique = {os.path.realpath(path): path for path in paths}
    confs: dict[str, ConfFile] = {}
    with_tables = set()
    for real_path, path in unique.items():
        lines = read_lines(path)
        if (rest := take_tables(lines, str(path), facts)) is not None:
            lines = rest
            with_tables.add(real_path)
        if is_scontrol_output(lines):
            read_scontrol(lines, str(path), facts)
            _warn_of_aligned_tables(lines, str(path), facts)
        else:
            confs[real_path] = ConfFile(path, lines)

    # A file that another includes is read in its place there, under the DEFAULT lines before it.
    included = {real_path for conf in confs.values() for real_path in conf.included}
    statements = []
    for real_path, conf in confs.items():
        if real_path in included:
            continue
        if not is_configuration(conf.statements) and real_path not in with_tables:
            message = "this is not the output of `scontrol show` or `sacctmgr -P`, nor slurm.conf or gres.conf"
            raise refusal("unrecognised-file", Place(str(unique[real_path])), message, _WHAT_TO_SAVE)
        statements += conf.statements
        facts.notes += conf.notes
    read_statements(statements, facts)

    if not facts.nodes and not facts.partitions:
        causes = "".join(f"\n    {finding.place}: {finding.message}" for finding in facts.notes[:3])
        raise refusal("no-partitions", facts.place, f"no node or partition is described{causes}", _WHAT_TO_SAVE)
    return facts


def _warn_of_aligned_tables(lines: list[str], source: str, facts: Facts) -> None:
    for number, line in enumerate(lines, 1):
        if "- -" in line and not line.strip("- "):
            message = "this table is skipped, since aligned columns cut long values"
            fix = "save sacctmgr's output with -P"
            facts.notes.append(warning("incomplete-input", Place(source, number), message, fix))
