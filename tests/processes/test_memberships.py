"""A real controller, in this process, whose directory service the tests hold up."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, closing

import pytest

from orchestrator.controller import planning
from orchestrator.controller.controller import Settings, run_controller
from orchestrator.host import users
from orchestrator.model.errors import NotPermitted
from orchestrator.model.protocol import commands
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.resources import GroupsUnknown, Machine
from orchestrator.model.states import Reason, State
from orchestrator.model.targets import Target
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from tests.support.manifests import cluster, job, job_template

TIMEOUT = 60
ADMINS = cluster(admins={"groups": "staff"})
FOR_STAFF = job_template("staff-only", groups=["staff"])


class Directory:
    """Stands in for the directory service. It answers about the users in `slow` only once it is released."""

    def __init__(self):
        self.staff = {"ada"}
        self.slow = set()
        self.released = threading.Event()
        self.asked = set()
        self.threads = set()

    def groups_of(self, user):
        self.threads.add(threading.current_thread())
        self.asked.add(user)
        if user in self.slow and threading.current_thread() is not threading.main_thread():
            self.released.wait(TIMEOUT)
        return frozenset(["staff"] if user in self.staff else [])


@pytest.fixture
def directory(monkeypatch):
    directory = Directory()
    monkeypatch.setattr(users, "groups_of", directory.groups_of)
    yield directory
    directory.released.set()


def write(tmp_path, *documents):
    (tmp_path / "jobs").mkdir(exist_ok=True)
    for document in documents:
        (tmp_path / "jobs" / f"{document['metadata']['name']}.yaml").write_text(json.dumps(document))


@asynccontextmanager
async def serving(tmp_path):
    """Runs a controller with no node, and yields its requests."""
    started = asyncio.get_running_loop().create_future()

    @asynccontextmanager
    async def frontend(requests, _loop):
        started.set_result(requests)
        yield []

    stop = asyncio.Event()
    settings = Settings(tmp_path / "state", 1, str(tmp_path / "jobs"), local_node=False)
    async with asyncio.timeout(TIMEOUT), asyncio.TaskGroup() as group:
        group.create_task(run_controller(settings, stop, lambda _handler: None, frontend))
        requests = await started
        await requests.answer(commands.Sync(), "root")
        yield requests
        stop.set()


def submission(name, **spec):
    return commands.Submit([commands.SubmittedManifest(job(name, **spec), "/")])


async def record_of(requests, name):
    return await requests.read_as("root", lambda reader: reader.newest_run(name))


def test_a_slow_look_up_delays_only_that_user_who_then_has_the_groups_rights(tmp_path, directory):
    write(tmp_path, ADMINS)
    crowd = {f"user-{number}" for number in range(40)}  # more than a pool of threads holds
    directory.slow = {"ada", *crowd}

    async def scenario():
        async with serving(tmp_path) as requests:
            await requests.answer(submission("first"), "bob")
            cancel = commands.Cancel(Target("first"))
            adas = asyncio.create_task(requests.answer(cancel, "ada"))
            others = [asyncio.create_task(requests.answer(commands.Status(), user)) for user in crowd]
            while not directory.slow <= directory.asked:
                await asyncio.sleep(0.01)

            with pytest.raises(NotPermitted):
                await requests.answer(cancel, "eve")
            await requests.answer(submission("second"), "bob")
            write(tmp_path, job("third"))
            await requests.answer(commands.Sync(), "root")
            assert (await record_of(requests, "third")).state is State.QUEUED
            assert not adas.done()

            directory.released.set()
            assert (await adas).messages == ["first: canceled by ada"]
            await asyncio.gather(*others)

    asyncio.run(scenario())
    assert threading.main_thread() not in directory.threads


def test_a_pass_over_the_folder_goes_on_with_the_earlier_groups_of_an_owner_who_is_slow_to_look_up(tmp_path, directory):
    write(tmp_path, FOR_STAFF, job("adas", owner="ada"))

    async def scenario():
        async with serving(tmp_path) as requests:
            await requests.answer(commands.Sync(), "root")
            directory.slow = {"ada"}
            write(tmp_path, job("roots"))
            await requests.answer(commands.Sync(), "root")
            assert (await record_of(requests, "roots")).state is State.QUEUED
            directory.released.set()

    asyncio.run(scenario())


def test_a_template_that_comes_later_sees_the_groups_of_a_stored_jobs_owner(tmp_path, directory):
    write(tmp_path)

    async def scenario():
        async with serving(tmp_path) as requests:
            for user in ("ada", "bob"):
                await requests.answer(submission(user, template="staff-only"), user)
        assert directory.asked == set()
        async with serving(tmp_path) as requests:
            write(tmp_path, FOR_STAFF)
            await requests.answer(commands.Sync(), "root")
            assert (await record_of(requests, "ada")).state is State.QUEUED
            assert (await record_of(requests, "bob")).reason is Reason.REFUSED_BY_TEMPLATE

    asyncio.run(scenario())
    assert threading.main_thread() not in directory.threads


def test_the_owners_of_stored_jobs_are_looked_up_before_a_core_is_loaded(tmp_path, directory):
    write(tmp_path, ADMINS)

    async def scenario():
        async with serving(tmp_path) as requests:
            await requests.answer(submission("waits", template="missing", owner="carol"), "ada")
            await requests.answer(submission("raised"), "bob")
            directory.staff.add("dan")
            await requests.answer(commands.Modify(Target("raised"), {"priority": "Highest"}), "dan")
        directory.asked.clear()
        (tmp_path / "jobs" / f"{ADMINS['metadata']['name']}.yaml").unlink()
        async with serving(tmp_path):
            assert directory.asked >= {"ada", "bob", "carol", "dan"}

    asyncio.run(scenario())


def test_a_command_sees_the_present_groups_of_its_jobs_owner(tmp_path, directory):
    write(tmp_path, FOR_STAFF)

    async def scenario():
        async with serving(tmp_path) as requests:
            await requests.answer(submission("bobs", template="staff-only"), "bob")
            assert (await record_of(requests, "bobs")).reason is Reason.REFUSED_BY_TEMPLATE
            directory.staff.add("bob")
            await requests.answer(commands.Requeue(Target("bobs")), "root")
            assert (await record_of(requests, "bobs")).state is State.QUEUED

    asyncio.run(scenario())


@pytest.mark.parametrize(("is_staff", "action"), [(True, "submit"), (False, "refuse")])
def test_plan_looks_up_the_groups_that_it_needs(tmp_path, directory, is_staff, action):
    write(tmp_path)

    async def create_state():
        async with serving(tmp_path):
            pass

    asyncio.run(create_state())
    write(tmp_path, FOR_STAFF, job("mine", template="staff-only"))
    directory.staff = {users.user_name(tmp_path.stat().st_uid)} if is_staff else set()
    with closing(Reader(open_for_reading(tmp_path / "state"))) as reader:
        plan = planning.plan(str(tmp_path / "jobs"), tmp_path / "state", reader)
    assert [step.action for step in plan.steps if step.kind == "Job"] == [action]


def test_a_user_who_was_not_looked_up_is_not_taken_for_an_outsider():
    with pytest.raises(GroupsUnknown):
        cluster_spec(ADMINS).has_admin("ada", Machine("controller", 1, 1, 2**30, []))
