"""What `get pools` shows."""

from orchestrator.controller.api.reads import UsersReader
from orchestrator.core.scheduler.pools import Pools
from orchestrator.model.protocol.commands import SetNodeState
from orchestrator.views.nodes import node_views
from orchestrator.views.pools import PoolView, pool_views
from tests.support.manifests import cluster, job, job_template, node, task


def shared_cluster(rig):
    pools = cluster(scheduling={"pools": {"Teaching": 1, "default": 3}})
    templates = [job_template(pool="teaching"), job_template("guests", pool="unlisted")]
    rig.put(pools, node("a", cores=4), node("b", cores=5), *templates)


def test_pools_show_the_schedulers_guarantees_and_who_borrows(rig):
    shared_cluster(rig)
    rig.put(job("class", task(sweep="1-5"), template="Students"), job("later", desiredState="Held"))
    views = pool_views(rig.store, has_controller=True)
    assert views == [
        PoolView("default", 3, 6, 0, 0, running_jobs=0, queued_jobs=1, templates=["default"]),
        PoolView("teaching", 1, 2, 5, 3, running_jobs=1, queued_jobs=0, templates=["students"]),
        PoolView("unlisted", 0, 0, 0, 0, running_jobs=0, queued_jobs=0, templates=["guests"]),
    ]
    scheduler = Pools(rig.world)
    assert all(view.guaranteed_cores - view.used_cores == scheduler.owed(view.name) for view in views)


def test_only_online_cores_are_shared_and_an_ordinary_user_sees_the_same(rig):
    shared_cluster(rig)
    rig.command(SetNodeState(["b"], "Offline", "1h"))
    rig.put(job(exclusive=True))
    other = UsersReader("grace", rig.store)
    assert pool_views(other, has_controller=True) == pool_views(rig.store, has_controller=True)
    assert pool_views(other, has_controller=True)[0] == PoolView("default", 3, 3, 4, 1, 1, 0, ["default"])
    assert pool_views(rig.store, has_controller=False)[0].guaranteed_cores == 0
    assert [bool(view.status.offline_until) for view in node_views(other, has_controller=True)] == [False, True]


def test_with_no_pools_nothing_is_borrowed(rig):
    rig.put(job())
    assert pool_views(rig.store, has_controller=True) == [PoolView("default", 0, 0, 1, 0, 1, 0, ["default"])]
