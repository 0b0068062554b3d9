"""A trial rendering of each task, and warnings where a command will not do what it seems to say."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from orchestrator.manifest.container_checks import check_container
from orchestrator.manifest.file_checks import check_files
from orchestrator.manifest.frame_checks import check_frames
from orchestrator.manifest.secret_checks import check_secrets
from orchestrator.manifest.system_checks import check_system
from orchestrator.manifest.task_site import TaskSite
from orchestrator.manifest.text_places import first_match
from orchestrator.manifest.trials import Trial
from orchestrator.manifest.yaml_hints import quoting_remedy
from orchestrator.manifest.yaml_tree import Scalar, locate
from orchestrator.model.errors import UserError
from orchestrator.model.spec.specs import TaskKind, TaskSpec
from orchestrator.model.spec.sweeps import FrameSweep, Item, ListedSweep, MatrixSweep, Sweep, TableSweep, item_key
from orchestrator.model.spec.systems import System
from orchestrator.placeholders.paths import VARIABLE
from orchestrator.placeholders.program import FIELDS_WITHOUT_STARS, CompiledProgram, Field, Setting, holes_of, texts_of
from orchestrator.placeholders.scan import Hole

_PLAIN = re.compile(r"\s*item\.\w+\s*")
_ROWS_ALWAYS_TRIED = 2000


def check_commands(site: TaskSite, task: TaskSpec, job_name: str) -> None:
    # With every variable in sight, a misspelt one gets the right suggestion.
    program = replace(task.program, vars=site.job.get("vars", {}))
    setting = Setting(job_name, 1, site.job.get("run", "1"), task.name, "node", "2030-01-01T00:00:00+00:00")
    trial = Trial(program, setting)
    compiled = trial.compiled
    for field, _ in texts_of(program):
        _check_placeholders(site, trial, field, task.sweep)
    if program.os is System.ANY:
        on_windows = Trial(program.on_windows(), setting)
        for field, _ in texts_of(program):
            _check_placeholders(site, on_windows, field, task.sweep)
    check_system(site, program)
    _warn_of_stars(site, trial)
    check_frames(site, trial, task)
    _warn_of_missing_schedule(site, trial)
    _check_streams(site, compiled, task)
    check_files(site, compiled, task)
    check_secrets(site, program)
    check_container(site, program)
    _warn_of_unexpanded_variables(site, task)
    if program.os is System.LINUX and all(high < 0 or low > 255 for low, high in program.valid_exit_codes):
        site.warning(
            ("validExitCodes",), "impossible-exit-code", "no process can exit with these codes", "use 0 to 255"
        )
    if isinstance(program.command, str):
        _warn_of_odd_shell(site)
        _warn_of_yaml_changes(site)
        _warn_of_skipped_commands(site, task, program.command)


def _check_placeholders(site: TaskSite, trial: Trial, field: Field, sweep: Sweep) -> None:
    if fault := _fault_in(trial, field, sweep):
        part = trial.culprit(field, lambda other, _: _fault_in(other, field, sweep) == fault)
        site.error(field, "placeholder", *fault, part)


def _fault_in(trial: Trial, field: Field, sweep: Sweep) -> tuple[str, str] | None:
    """Returns the message and the remedy for a field that cannot be compiled or rendered."""
    if field not in trial.compiled.fields:
        return next((error.message, error.remedy) for error in trial.errors if error.field == field)
    try:
        _try_rendering(trial.compiled, field, sweep)
    except UserError as error:
        return error.message, error.remedy
    return None


def _try_rendering(compiled: CompiledProgram, field: Field, sweep: Sweep) -> None:
    holes = holes_of(compiled.fields[field])
    if not holes:
        return
    reads_item = any("item" in hole.expression.names for hole in holes)
    for hole in holes:
        hole.expression.check_lookups(compiled.names(1, None, 1))
    if not sweep.size:  # another task will write its items
        return
    if isinstance(sweep, TableSweep) and any(hole.expression.source.strip() == "item" for hole in holes):
        raise _whole_row_used(sweep)
    reads_lists = any("tasks" in hole.expression.names for hole in holes)
    if reads_lists and "" in compiled.program.lists:  # `check_lists` explains that
        return
    # A plain lookup in a long sheet is not worth a rendering for each row, since every row has every column.
    is_plain = all(_PLAIN.fullmatch(hole.expression.source) for hole in holes if "item" in hole.expression.names)
    is_long = isinstance(sweep, TableSweep) and sweep.size > _ROWS_ALWAYS_TRIED
    samples = _samples(sweep, compiled.program.kind, reads_item and not ((is_plain or reads_lists) and is_long))
    varies = reads_item or any(hole.expression.names & {"index", "chunk"} for hole in holes)
    for position, (index, item) in enumerate(samples if varies else islice(samples, 1)):
        try:
            compiled.render_field(field, compiled.names(index, item, 1), {})
        except UserError as error:
            if not position:
                raise
            raise UserError(
                f"for the item {item_key(item).decode()[:100]}, {error.message}", "correct that item"
            ) from None


def _whole_row_used(sweep: TableSweep) -> UserError:
    """Explains `{{ item }}` over a table, which suggests that a list's first value has been taken for a header."""
    column = sweep.columns[0][:80]
    remedy = f'name a column, as in item["{column}"]; or, if the sheet has no header, add header: false to the sweep'
    return UserError("{{ item }}: item is a whole row of the sheet", remedy)


def _samples(sweep: Sweep, kind: TaskKind, reads_item: bool) -> Iterator[tuple[int, Item]]:
    """Yields the index and item of the first and last sub-task, and of enough others to use every listed value."""
    positions = range(sweep.size) if reads_item and isinstance(sweep, ListedSweep) else (0, sweep.size - 1)
    for position in positions:
        item = sweep.item_at(position)
        index = item if kind is TaskKind.RANGE else position + 1
        yield index, (sweep.given_item(position) if isinstance(sweep, FrameSweep) else item)
    if reads_item and isinstance(sweep, MatrixSweep):
        for choice in range(max(len(items) for _, items in sweep.axes)):
            yield 1, {name: items[choice % len(items)] for name, items in sweep.axes}


def _warn_of_stars(site: TaskSite, trial: Trial) -> None:
    program = trial.compiled.program
    for field, text in texts_of(program):
        if field[0] in FIELDS_WITHOUT_STARS:
            continue
        if program.kind is TaskKind.BASIC and "^*" in text:
            message = "^* is an escape only in a sweep; here the command gets both characters"
            site.warning(field, "needless-escape", message, "write a plain *", first_match(r"\^\*"))
        if field[0] == "inputs":  # where a wildcard is likely, which `file_checks` looks for
            continue
        if _has_suspicious_star(trial, field):
            remedy = "write ^* for the shell's *, {{ item }} for the value, or {{ index }} for the index"
            part = trial.culprit(field, _has_suspicious_star)
            site.warning(field, "suspicious-star", "this * becomes the sub-task's index", remedy, part)


def _has_suspicious_star(trial: Trial, field: Field) -> bool:
    # The field with an x for each hole, and where its asterisks stand.
    shown = ""
    stars = []
    for piece in trial.compiled.fields.get(field, []):
        if isinstance(piece, Hole) and piece.is_star:
            stars.append((len(shown), piece))
        shown += piece if isinstance(piece, str) else "x"
    sides = ((shown[max(at - 200, 0) : at], star, shown[at + 1 : at + 9]) for at, star in stars)
    return any(_is_the_shells(*side, trial.compiled.program.kind, field[0] == "command") for side in sides)


def _warn_of_missing_schedule(site: TaskSite, trial: Trial) -> None:
    key = locate(site.root, ("spec", "schedule")).key  # a faulty one is not in `site.job`
    if key and key.text == "schedule":
        return
    for field in trial.compiled.fields:
        if _needs_schedule(trial, field):
            message = "job.scheduledTime is empty in a job with no schedule"
            site.warning(field, "no-schedule", message, "add a schedule", trial.culprit(field, _needs_schedule))


def _needs_schedule(trial: Trial, field: Field) -> bool:
    holes = holes_of(trial.compiled.fields.get(field, []))
    return any(("job", "scheduledTime") in hole.expression.required for hole in holes)


def _is_the_shells(before: str, star: Hole, after: str, kind: TaskKind, is_command: bool) -> bool:
    if is_command and before[-1:].isdigit() and after[:1].isdigit():
        return True
    if star.expression.source != "index":  # a run of them, which no shell means
        return False
    if is_command and kind is TaskKind.ITEMS:
        return True
    if before.endswith(("$", "${")) or (before[-1:], after[:2]) == ("[", "]}"):
        return True
    is_in_arithmetic = before.count("$((") > before.count("))")
    if is_in_arithmetic and re.search(r"[\w)}] +$", before) and re.match(r" +[\w$(]", after):
        return True
    is_removing = kind is TaskKind.RELEASE and re.search(r"\brm\s(?:[^;&|\n]*[/ ])?$", before)
    return bool(is_removing and not re.match(r"[\w-]", after))


def _check_streams(site: TaskSite, compiled: CompiledProgram, task: TaskSpec) -> None:
    paths = {name: posixpath.normpath(path) for name, path in task.program.paths.items()}
    for stream in ("stdout", "stderr"):
        if stream not in paths or _is_device(paths[stream], task) or (stream,) not in compiled.fields:
            continue
        if paths[stream] == paths.get("stdin"):
            site.error(
                (stream,), "invalid-value", f"{stream} would empty the file that stdin reads", "use another path"
            )
        varies = holes_of(compiled.fields[stream,] + compiled.fields.get(("workDir",), []))
        has_variable = not task.program.templating and VARIABLE.search(paths[stream] + paths.get("workDir", ""))
        if task.sweep.size > 1 and not (varies or has_variable):
            message = f"every sub-task of the sweep overwrites the same {stream} file"
            site.warning((stream,), "shared-output", message, "put * in the path")


def _is_device(path: str, task: TaskSpec) -> bool:
    return path.startswith("/dev/") or (task.program.os is System.WINDOWS and path.upper() == "NUL")


def _warn_of_unexpanded_variables(site: TaskSite, task: TaskSpec) -> None:
    for name, path in task.program.paths.items():
        if re.search(r"\$\{?[A-Z]", path):
            site.warning((name,), "unexpanded", f"variables are not expanded in {name}", "use ~/ or {{ vars.NAME }}")
    for position, word in enumerate(task.program.wrapper):
        if re.fullmatch(r"\$\{?[A-Z]\S*", word):  # a word with spaces may be a shell's script
            remedy = "use ~/ or {{ vars.NAME }}"
            site.warning(("wrapper", position), "unexpanded", "variables are not expanded in wrapper", remedy)
    for name, value in task.program.env.items():
        if task.program.os is System.WINDOWS and (own := first_match(f"(?i)%{name}%"))(value):
            remedy = f'remove it, and extend it in the command: set "{name}=%{name}%;more" && ...'
            site.warning(("env", name), "unexpanded", f"%{name}% is not expanded in env", remedy, own)
        reference = first_match(rf"\$\{{?{name}\b")
        if reference(value):
            remedy = f'remove it, and extend it in the command: export {name}="${name}:more"'
            if value.strip() in (f"${name}", f"${{{name}}}"):  # a root controller passes on few of its variables
                remedy = "remove it; for a secret, keep it in a file that only you can read, and write"
                remedy += f" {name}: {{fromFile: ~/.secrets/{name}}}"
            site.warning(("env", name), "unexpanded", f"${name} is not expanded in env", remedy, reference)


def _warn_of_odd_shell(site: TaskSite) -> None:
    shell = site.declared.get("shell", site.job.get("shell"))
    if isinstance(shell, str) and re.search(r" -|(?:^|/)(?:python[0-9.]*|perl|ruby|node|Rscript)$", shell):
        remedy = f"write a list, such as [{shell.split()[0]}, -c]"
        site.warning(("shell",), "odd-shell", f'this runs the program "{shell}" with the options -e -c', remedy)


def _warn_of_yaml_changes(site: TaskSite) -> None:
    node = site.node(("command",))
    if not (isinstance(node, Scalar) and node.plain):
        return
    if node.folded:
        message = "YAML folds these lines into one command"
        site.warning(("command",), "folded-command", message, "write command: | to keep the lines, or > to fold them")
        return
    end = node.at.column - 1 + node.at.width
    rest = site.findings.file_of(node.at).line(node.at.line)[end : end + 200]
    is_tidy_comment = re.match(r"\s{2,}#(\s|$)", rest) and not (node.text.count("'") % 2 or node.text.count('"') % 2)
    if re.match(r"\s+#", rest) and not is_tidy_comment:
        remedy = f"{quoting_remedy(site.findings, node.at)}; or, if it is a comment, put two spaces before the #"
        site.warning(("command",), "cut-command", "YAML reads the rest of this line as a comment", remedy)


def _warn_of_skipped_commands(site: TaskSite, task: TaskSpec, command: str) -> None:
    stops_at_errors = any(re.fullmatch(r"-[a-z]*e[a-z]*|errexit", word) for word in task.program.shell)
    unquoted = re.sub(r"""'[^']*'|"[^"]*"|\\\n|(?m:^\s*#.*$)""", "", command).strip().rstrip(";")
    is_several = re.search(r"[;\n]", unquoted) and "set +e" not in unquoted
    if stops_at_errors and is_several and task.program.valid_exit_codes != {(0, 0)}:
        site.warning(
            ("validExitCodes",),
            "skipped-commands",
            "the shell stops at the first command that exits non-zero, so a valid code would skip the rest unnoticed",
            "handle the code where it arises (command || [ $? -eq 2 ]), or set shell: [bash, -c]",
        )
