"""Turns a grant into all that a slot needs: the command, its files and its environment."""

import math
import os
from functools import lru_cache
from pathlib import Path

import msgspec

from orchestrator.host.users import Account, NoAccount, account_named
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import AsRendered, Define, Grant, Welcome
from orchestrator.model.protocol.parent_lists import ParentList
from orchestrator.model.spec.home_paths import with_home
from orchestrator.model.spec.item_types import item_json
from orchestrator.model.spec.specs import SWEEPS, Program, TaskKind, digest
from orchestrator.model.spec.systems import System
from orchestrator.model.states import Reason
from orchestrator.model.values import NO_LIMIT
from orchestrator.node import log_store
from orchestrator.node.executor import MARKER, CannotLaunch, ContainerLaunch, Launch
from orchestrator.node.files.paths import TaskFiles, located
from orchestrator.node.slots import exec_limits, open_mpi, scratch
from orchestrator.node.slots.containers.preparing import container_launch, with_full_paths
from orchestrator.node.slots.list_files import ListFiles
from orchestrator.placeholders.parent_lists import Folders, with_parent_lists
from orchestrator.placeholders.paths import with_variables
from orchestrator.placeholders.program import CompiledProgram, Rendered, Setting, texts_of

_STREAMS = ["stdout", "stderr"]
# A task means its own streams by these. Opened by a slot, they would lead to the runner's log.
_STREAM_DEVICES = {
    **dict.fromkeys(["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"], "stdout"),
    **dict.fromkeys(["/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"], "stderr"),
}
_MOST_KEPT_IN_A_SWEEP = 8192  # bytes of each sub-task's command
_MACHINE_CORES = os.cpu_count() or 1


class Launcher:
    """Prepares the attempts of one definition of one task, and keeps what they have in common."""

    system = System.LINUX  # of the nodes that it is for

    def __init__(self, welcome: Welcome, definition: Define) -> None:
        self.welcome = welcome
        self.definition = definition
        self._compiled: CompiledProgram | None = None
        self._fixed_variables: dict[object, dict[str, str]] = {}  # by the shape of the grant
        self.account: Account | None = None  # None for the runner's own
        self._environment = welcome.environment
        self._texts = [text for _, text in texts_of(definition.program)]
        self._log_folder = f"{welcome.state_dir}/{layout.log_folder(definition.job_id)}"
        self._places_own_ranks = False
        self._is_unrepeatable = False  # its commands cannot be rendered again, although it uses no lists
        self._setting = Setting(
            definition.job, definition.job_id, definition.run, definition.task, welcome.node, definition.scheduled_time
        )

    def check_files(self) -> None:
        """Has the job's log folder and host files made again, if they have been deleted."""
        paths = [self._log_folder, *(names["ORCHESTRATOR_HOSTFILE"] for names in self._fixed_variables.values())]
        if self._compiled and not all(os.access(path, os.F_OK) for path in paths):
            self._compiled = None
            self._fixed_variables.clear()

    def prepare(self, grant: Grant, gpus: list[str] | None, marker: str) -> Launch:
        """Works out an attempt's command. Raises CannotLaunch, or OSError if our own files cannot be written."""
        try:
            return self._render(grant, gpus, marker)
        except NoAccount as error:
            message = f"could not start on node {self.welcome.node}: {error}"
            raise CannotLaunch(Reason.ACCOUNT_MISSING, message) from None
        except UserError as error:
            raise CannotLaunch(Reason.PLACEHOLDER_FAILED, f"could not be rendered: {error.message}") from None
        except exec_limits.TooLong as error:
            raise CannotLaunch(Reason.COMMAND_NOT_STARTED, f"could not start: {error}") from None

    def files_of(self, grant: Grant) -> TaskFiles:
        """Works out just where an attempt's inputs and outputs are. Raises UserError, NoAccount or OSError."""
        program = self.definition.program
        compiled = self._program_for(grant)
        paths = compiled.render_paths(grant.index, grant.item, grant.attempt)
        env = {}
        if not program.templating and paths:
            item = _item_text(grant.item) if program.kind in SWEEPS else ""
            env = self._environment | self.definition.cluster_env | program.env | self._own_variables(grant, item)
        return self._task_files(compiled, grant, *self._places(paths, env))

    @property
    def _home(self) -> str:
        return self._environment.get("HOME", "/")

    def _task_files(self, compiled: CompiledProgram, grant: Grant, work_dir: str, streams: dict[str, str]) -> TaskFiles:
        rendered = compiled.render_files(grant.index, grant.item, grant.attempt)
        return located(self.definition.program, rendered, work_dir, [*streams.values()], self._home)

    def _compile(self) -> CompiledProgram:
        if self._compiled is None:
            task = self.definition
            self.account = account_named(task.account)
            self._environment = self.welcome.environment | (self.account.environment if self.account else {})
            names = [*self._environment, *task.cluster_env, *task.program.env]
            self._places_own_ranks = open_mpi.mentions_placement([*self._texts, *names])
            self._compiled = self._with_lists(CompiledProgram(task.program, self._setting), task.lists)
            self._is_unrepeatable = self._compiled.maps_paths and self.system is System.WINDOWS
        return self._compiled

    def _program_for(self, grant: Grant) -> CompiledProgram:
        return self._with_lists(self._compile(), grant.lists)

    def _with_lists(self, compiled: CompiledProgram, parents: dict[str, ParentList]) -> CompiledProgram:
        if not parents:
            return compiled
        folders = Folders(self.definition.folder, self._home)
        return with_parent_lists(compiled, parents, self._setting, folders)

    def _places(self, paths: dict[str, str], env: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Returns the workDir, and the task's own files for stdout and stderr."""
        folder = self.definition.folder
        work_dir = self._resolve("workDir", folder, paths, env) if "workDir" in paths else folder
        return work_dir, {stream: self._resolve(stream, work_dir, paths, env) for stream in _STREAMS if stream in paths}

    def _resolve(self, field: str, start: str, paths: dict[str, str], env: dict[str, str]) -> str:
        return self._full_path(self.definition.program.paths[field], paths[field], start, env)

    def _secret_paths(self, rendered: Rendered, work_dir: str, env: dict[str, str]) -> dict[str, str]:
        declared = self.definition.program.secrets
        return {name: self._full_path(declared[name], path, work_dir, env) for name, path in rendered.secrets.items()}

    def _full_path(self, declared: str, rendered: str, start: str, env: dict[str, str]) -> str:
        # With templating on, the path may hold a value, which is never scanned again.
        path = rendered if self.definition.program.templating else with_variables(rendered, env)
        return str(Path(start, with_home(declared, path, self._home)))

    def _render(self, grant: Grant, gpus: list[str] | None, marker: str) -> Launch:
        task = self.definition
        welcome = self.welcome
        program = task.program
        if self._compiled is None:
            log_store.make_room(welcome.state_dir, task.job_id, account_named(task.account))
        compiled = self._program_for(grant)
        list_files = ListFiles(self._log_folder, is_other_account=self.account is not None)
        rendered = compiled.render(grant.index, grant.item, grant.attempt, list_files.add)

        item = _item_text(grant.item) if program.kind in SWEEPS else None
        env = {"OMP_NUM_THREADS": str(grant.size.cores), **self._environment, **task.cluster_env}
        if grant.elsewhere:
            env = open_mpi.host_file_defaults(self._hosts(grant)) | env
        env |= rendered.env | rendered.values
        env |= self._own_variables(grant, item or "")
        as_json = "null" if item is None else item_json(grant.item, grant.item_mask)
        env["ORCHESTRATOR_ITEM_JSON"] = as_json
        exec_limits.drop_oversized(env, self._texts)
        has_whole_machine = grant.size.cores >= _MACHINE_CORES and not grant.elsewhere
        env[MARKER] = marker
        if gpus is not None:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)

        work_dir, files = self._places(rendered.paths, env)
        only_stream = None
        if files:
            files, only_stream = _without_devices(files)
        env["PWD"] = env["CCP_WORKDIR"] = work_dir
        if program.scratch:
            env["TMPDIR"] = scratch.new_path(work_dir, env)
        prefix = self._command_prefix(rendered) if program.wrapper else []
        return Launch(
            id=grant.id,
            argv=prefix + rendered.argv,
            env=env,
            work_dir=work_dir,
            stdin=self._resolve("stdin", work_dir, rendered.paths, env) if "stdin" in program.paths else None,
            files=files,
            logs={
                stream: f"{welcome.state_dir}/{layout.log_file(task.job_id, grant.id, stream)}"
                for stream in _STREAMS
                if stream not in files and only_stream in (None, stream)
            },
            run_time=self._run_time(grant),
            stop_signal=program.stop_signal,
            grace_period=task.grace_period,
            valid_exit_codes=program.valid_exit_codes,
            kind=program.kind,
            ready=None if rendered.ready is None else (prefix + rendered.ready, env | rendered.ready_values),
            max_log_size=task.max_log_size,
            item=None if item is None else (self._log_folder, item),
            long_item_json=None if "ORCHESTRATOR_ITEM_JSON" in env else as_json,
            unbinds_ranks=not (has_whole_machine or self._places_own_ranks),
            as_rendered=_to_report(program, rendered) if program.lists or self._is_unrepeatable else None,
            list_files=list_files.texts,
            task_files=self._task_files(compiled, grant, work_dir, files) if program.has_files else None,
            secrets=self._secret_paths(rendered, work_dir, env) if program.secrets else {},
            scratch=env["TMPDIR"] if program.scratch else None,
            container=self._container(rendered, work_dir, gpus) if program.container else None,
            only_stream=only_stream,
        )

    def _container(self, rendered: Rendered, work_dir: str, gpus: list[str] | None) -> ContainerLaunch:
        task = self.definition
        assert task.program.container and rendered.container
        container = with_full_paths(task.program.container, rendered.container, work_dir, self._home)
        own_names = {*rendered.env, *rendered.secrets}
        if task.program.scratch:
            own_names.add("TMPDIR")
        if gpus is not None:
            own_names.add("CUDA_VISIBLE_DEVICES")
        node = self.welcome.node
        return container_launch(container, node, self._environment, task.cluster_env, own_names, bool(gpus))

    def _command_prefix(self, rendered: Rendered) -> list[str]:
        """Returns the words that go before the command, and before a Service's `ready` command."""
        words = zip(self.definition.program.wrapper, rendered.wrapper, strict=True)
        return [with_home(declared, word, self._home) for declared, word in words]

    def _run_time(self, grant: Grant) -> float | None:
        return self.definition.program.run_time if grant.run_time is None else grant.run_time

    def _own_variables(self, grant: Grant, item: str) -> dict[str, str]:
        shape = (grant.size.cores, *grant.elsewhere)
        kind = self.definition.program.kind
        if shape not in self._fixed_variables:
            self._fixed_variables[shape] = self._variables_of_shape(grant)
        variables = self._fixed_variables[shape] | {
            "ORCHESTRATOR_INDEX": str(grant.index),
            "ORCHESTRATOR_ITEM": item,
            "ORCHESTRATOR_ATTEMPT": str(grant.attempt),
            "CCP_TASKINSTANCEID": "0" if kind is TaskKind.BASIC else str(grant.subtask),
            "CCP_RETRY_COUNT": str(grant.attempt - 1),
        }
        if grant.run_time is not None:
            variables["CCP_RUNTIME"] = str(math.ceil(grant.run_time))
        return variables

    def _variables_of_shape(self, grant: Grant) -> dict[str, str]:
        task = self.definition
        welcome = self.welcome
        program = task.program
        parts = [(welcome.node, welcome.host, grant.size.cores), *grant.elsewhere]
        cores = grant.size.cores + grant.cores_elsewhere
        host_file = self._host_file(self._hosts(grant))
        nodes = f"{len(parts)} " + " ".join([f"{node} {number}" for node, _, number in parts])
        run_time = task.job_run_time if program.run_time is None else program.run_time
        return {
            "ORCHESTRATOR_STATE": welcome.state_dir,
            "ORCHESTRATOR_JOB": task.job,
            "ORCHESTRATOR_JOB_ID": str(task.job_id),
            "ORCHESTRATOR_TASK": task.task,
            "ORCHESTRATOR_NODE": welcome.node,
            "ORCHESTRATOR_CORES": str(cores),
            "ORCHESTRATOR_HOSTFILE": host_file,
            "ORCHESTRATOR_ITEM_FILE": os.devnull,  # for a sweep, the slot names a file of its own
            "CCP_JOBID": str(task.job_id),
            "CCP_JOBNAME": task.given_name,
            "CCP_JOBTEMPLATE": task.template,
            "CCP_TASKID": str(task.task_id),
            "CCP_NUMCPUS": str(cores),
            "CCP_NODES": nodes,
            "CCP_NODES_CORES": nodes,
            "CCP_RUNTIME": str(NO_LIMIT if run_time is None else math.ceil(run_time)),
            "CCP_SCHEDULER": task.controller_host,
            "CCP_MPI_HOSTFILE": host_file,
        }

    def _hosts(self, grant: Grant) -> tuple[tuple[str, int], ...]:
        """Lists a grant's hosts, this one first, each with its cores there."""
        return ((self.welcome.host, grant.size.cores), *((host, cores) for _, host, cores in grant.elsewhere))

    def _host_file(self, hosts: tuple[tuple[str, int], ...]) -> str:
        """Returns the path of a file that names a host once for each of its cores, and makes it if need be."""
        path = _host_file_path(self.welcome.state_dir, self.welcome.node, hosts)
        if not os.access(path, os.F_OK):
            draft = Path(path).with_name("hosts.new")
            draft.write_text("".join(f"{host}\n" * cores for host, cores in hosts))
            draft.chmod(0o644)
            os.replace(draft, path)
        return path


@lru_cache(maxsize=256)  # most jobs have the same few
def _host_file_path(state_dir: str, node: str, hosts: tuple[tuple[str, int], ...]) -> str:
    return str(Path(state_dir, layout.runner_folder(node), f"hosts-{digest(hosts)}"))


def _without_devices(files: dict[str, str]) -> tuple[dict[str, str], str | None]:
    """Returns a task's real files for its streams, and the stream to whose log the other is sent, if there is one."""
    real = {stream: path for stream, path in files.items() if path not in _STREAM_DEVICES}
    for stream, path in files.items():
        if (target := _STREAM_DEVICES.get(path, stream)) != stream:
            return (real | {stream: real[target]}, None) if target in real else (real, target)
    return real, None


def _to_report(program: Program, rendered: Rendered) -> AsRendered | None:
    """Returns a command for the attempt's history, unless it is too long to keep."""
    as_rendered = AsRendered(rendered.command, rendered.values, rendered.env)
    is_too_long = program.kind in SWEEPS and len(msgspec.json.encode(as_rendered)) > _MOST_KEPT_IN_A_SWEEP
    return None if is_too_long else as_rendered


def _item_text(item: object) -> str:
    return item if isinstance(item, str) else msgspec.json.encode(item).decode()
