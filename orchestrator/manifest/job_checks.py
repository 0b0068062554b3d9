"""The checks on a job that a schema cannot make. They run on whatever parts of it the schema let through."""

from orchestrator.manifest.command_checks import check_commands
from orchestrator.manifest.findings import Findings
from orchestrator.manifest.list_checks import check_lists, check_sheet_writer
from orchestrator.manifest.request_checks import check_request_expressions
from orchestrator.manifest.resource_checks import check_job_resources, check_task_resources
from orchestrator.manifest.schedule_checks import check_schedule
from orchestrator.manifest.sweep_checks import Sheets, SheetSource, checked_sweep
from orchestrator.manifest.system_checks import check_mixed_systems
from orchestrator.manifest.task_site import TaskSite
from orchestrator.manifest.yaml_tree import Node, Path, locate
from orchestrator.model.errors import suggest
from orchestrator.model.records.pairing_checks import SAME_SWEEP, Unpaired, unpaired_items, unpaired_keys
from orchestrator.model.spec.dependencies import find_cycle, parent_names, sheet_writer
from orchestrator.model.spec.request_expressions import is_expression
from orchestrator.model.spec.specs import NODE_TASKS, SHEETS, Document, TaskSpec, task_spec
from orchestrator.model.spec.sweeps import Sweep
from orchestrator.model.values import as_list, parse_duration

# Without these a trial rendering would only report the first mistake again in other words.
_NEEDED_TO_RENDER = frozenset({"command", "sweep", "vars", "templating", "shell", "type", "os"})
_MAX_SUGGESTIONS = 20  # each compares a name with all the others


def check_job(document: Document, root: Node, refused: set[Path], findings: Findings, source: SheetSource) -> None:
    """Makes the checks on a job that its schema cannot, and puts the job's sheets into the document."""
    if ("spec",) in refused or ("spec", "tasks") in refused:
        return
    unusable: dict[Path, set[str | int]] = {}
    for path in refused:
        depth = 3 if path[:2] == ("spec", "tasks") else 1
        unusable.setdefault(path[:depth], set()).update(path[depth : depth + 1])
    job_faults = unusable.get(("spec",), set())
    job = _without(document["spec"], job_faults)
    _warn_of_zero_run_time(job, ("spec",), root, findings)
    check_schedule(job, ("spec",), root, findings)
    faults = {at: unusable.get(("spec", "tasks", at), set()) for at in range(len(job["tasks"]))}
    sites = {
        at: TaskSite(root, ("spec", "tasks", at), _without(declared, faults[at]), job, findings)
        for at, declared in enumerate(job["tasks"])
        if isinstance(declared, dict)
    }
    sheets = Sheets(list(sites.values()), source)
    sweeps = dict[str, Sweep | None]()
    specs = dict[str, TaskSpec]()
    if sheets.data:
        job[SHEETS] = document["spec"][SHEETS] = sheets.data
    for at, site in sites.items():
        task = site.declared
        _warn_of_zero_run_time(task, site.path, root, findings)
        check_task_resources(site, trusted=not faults[at] and "resources" not in job_faults)
        if task.get("type") == "ParametricSweep" and "sweep" not in {*task, *faults[at]}:
            site.error(("type",), "missing-field", "a ParametricSweep task needs a sweep", "add one: sweep: 1-100")
        elif ((sweep := checked_sweep(site, sheets)) or "sweep" not in task) and "sweep" not in faults[at]:
            sweeps[task.get("name", "")] = sweep
            if not _NEEDED_TO_RENDER & (faults[at] | job_faults):
                spec = task_spec({"name": "task"} | task, job)
                specs[spec.name] = spec
                check_commands(site, spec, _job_name(document))
                if spec.request_expressions:
                    check_request_expressions(site, spec)
    check_job_resources(job, list(sites.values()), root, findings, trusted=not refused)
    if not refused and ("os" in job or any("os" in site.declared for site in sites.values())):
        check_mixed_systems(list(sites.values()))
    _check_dependencies(list(sites.values()), all_named=all("name" in site.declared for site in sites.values()))
    by_name = {site.declared.get("name", ""): site for site in sites.values()}
    for site in sites.values():
        _check_pairs(site, sweeps, by_name)
        check_lists(site, specs)
        check_sheet_writer(site, by_name)
    if parent_names(job, "sameRun") and not {"run", "schedule"} & {*job, *job_faults}:
        message = "sameRun has no effect, as this job has neither run nor schedule"
        findings.warning(
            locate(root, ("spec", "dependsOn")).value.at, "no-effect", message, "give both jobs one of those"
        )


def _job_name(document: Document) -> str:
    metadata = document.get("metadata")
    return str(metadata.get("name", "job")) if isinstance(metadata, dict) else "job"


def _without(fields: Document, names: set[str | int]) -> Document:
    return {name: value for name, value in fields.items() if name not in names}


def _warn_of_zero_run_time(fields: Document, path: Path, root: Node, findings: Findings) -> None:
    if "runTime" in fields and not is_expression(fields["runTime"]) and parse_duration(fields["runTime"]) == 0:
        at = locate(root, (*path, "runTime")).value.at
        findings.warning(at, "zero-run-time", "a runTime of 0 stops the work at once", "for no limit, leave it out")


def _check_dependencies(sites: list[TaskSite], all_named: bool) -> None:
    by_name: dict[str, TaskSite] = {}
    for site in sites:
        name = site.declared.get("name")
        if name is not None and (first := by_name.setdefault(name, site)) is not site:
            message = f'two tasks are named "{name}", the first on line {first.node(("name",)).at.line}'
            site.error(("name",), "duplicate-task", message, "rename one of them")
    unknown = 0
    checked = sites if all_named else []  # a task with a faulty name may be the parent that seems to be missing
    for site in checked:
        for position, parent in enumerate(parent_names(site.declared)):
            at = (
                ("dependsOn", position)
                if position < len(as_list(site.declared.get("dependsOn")))
                else ("sweep", "from")
            )
            if parent in by_name and (kind := by_name[parent].declared.get("type")) in NODE_TASKS:
                remedy = "remove it: a NodePrep always comes first on its node, and a NodeRelease last"
                site.error(at, "invalid-value", f"no task can depend on a {kind} task", remedy)
            elif parent not in by_name:
                unknown += 1
                remedy = suggest(parent, by_name) if unknown <= _MAX_SUGGESTIONS else "name a task of this job"
                remedy = f"write a list: [{parent}]" if "," in parent else remedy
                site.error(at, "unknown-task", f'there is no task "{parent}" in this job', remedy)
    if cycle := find_cycle({name: parent_names(site.declared) for name, site in by_name.items()}):
        message = f"tasks depend on each other in a cycle: {' -> '.join(cycle)}"
        by_name[cycle[0]].error(("dependsOn",), "dependency-cycle", message, "remove one of these dependencies")


def _check_pairs(site: TaskSite, sweeps: dict[str, Sweep | None], sites: dict[str, TaskSite]) -> None:
    """Checks a task's dependencies with `each`. `sweeps` leaves out the tasks whose sweep has a fault."""
    name = site.declared.get("name", "")
    for parent in parent_names(site.declared, "each"):
        if name in sweeps and parent in sweeps:
            own = sweeps[name]
            theirs = sweeps[parent]
            if own and theirs:
                fault = unpaired_keys(own, theirs)
                is_unwritten = parent in sites and sheet_writer(sites[parent].declared)
                if fault is None and own.size and not is_unwritten:
                    fault = unpaired_items(own, theirs)
            else:
                fault = Unpaired(f"{parent if own else name} has no sweep", SAME_SWEEP)
            if fault:
                at = ("dependsOn", parent_names(site.declared).index(parent))
                message = f'{name} cannot follow "{parent}" item by item: {fault.why}'
                site.error(at, "unpaired-items", message, fault.remedy)
