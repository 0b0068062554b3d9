"""What the core makes of filters' answers. The programs themselves are in processes/test_filters.py."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.filter_calls import FilterResult
from tests.support.manifests import cluster, job, job_template, task


def name_of(call):
    return call.job["metadata"]["name"]


def hang(call):
    return None


def rewriting(**settings):
    return lambda call: FilterResult(call.id, 1, "rewrote", rewritten=call.job | {"spec": call.job["spec"] | settings})


class TestSubmission:
    @pytest.fixture
    def rig(self, rig):
        rig.filters["check"] = lambda call: 2 if call.job["spec"].get("project") == "bad" else 0
        rig.put(cluster(submissionFilter={"command": "check"}))
        return rig

    def test_the_order_is_cluster_template_defaults_constraints(self, rig):
        rig.filters |= {"check": rewriting(template="own"), "one": rewriting(priority=5), "two": lambda call: 0}
        filters = [{"command": "one"}, {"command": "two"}, {"command": "two"}]
        limits = {"defaults": {"retries": 2}, "constraints": {"priority": {"max": 5}}}
        rig.put(job_template("own", submissionFilters=filters, **limits), job(priority="Highest"))
        seen = [
            (call.filter.command, call.job["spec"]["priority"], "retries" in call.job["spec"]) for call in rig.calls
        ]
        assert seen == [("check", "Highest", False), ("one", "Highest", False), ("two", 5, False), ("two", 5, False)]
        assert (rig.status()["priority"], rig.spec()["retries"], rig.running) == (5, 2, ["j/t"])

    def test_the_clusters_filter_comes_before_those_of_a_template_that_the_job_names(self, rig):
        rig.filters["own"] = lambda call: 0
        rig.put(job_template("own", submissionFilters=[{"command": "own"}]), job(template="own"))
        assert [call.filter.command for call in rig.calls] == ["check", "own"]

    def test_a_rewrite_is_still_held_to_the_template(self, rig):
        rig.filters["check"] = rewriting(priority=4000)
        rig.put(job_template("default", constraints={"priority": {"max": "Normal"}}), job())
        assert rig.state() == ("Failed", "RefusedByTemplate")

    def test_nothing_is_filtered_twice(self, rig):
        rig.put(job("refused", project="bad"), job("edited"))
        rig.put(job("refused", project="bad"), job("edited", project="bad"))
        rig.filters["check"] = rewriting(priority=1)
        rig.put(job("rewritten"))
        for _ in range(2):
            rig.advance(10)
            rig.restart()
        assert [name_of(call) for call in rig.calls] == ["refused", "edited", "edited", "rewritten"]
        assert (rig.state("refused"), len(rig.faults())) == (("Failed", "RefusedByFilter"), 1)

    def test_requeue_offers_a_refused_job_or_edit_again(self, rig):
        rig.put(job("new", project="bad"), job("edited"))
        rig.put(job("new", project="bad"), job("edited", project="bad"))
        rig.filters["check"] = lambda call: 0
        rig.do("Requeue", "new")
        rig.do("Requeue", "edited")
        assert (rig.state("new")[0], rig.status("edited")["project"], rig.faults()) == ("Running", "bad", [])

    def test_a_filter_gets_the_manifest_and_overrides_but_no_earlier_rewrite(self, rig):
        rig.filters["check"] = rewriting(project="set")
        rig.put(job())
        rig.do("Modify", "j", {"priority": "7"})
        assert rig.calls[-1].job["spec"] == {"tasks": [task()], "priority": "7"}

    def test_stopping_holding_and_progress_pass_no_filter_and_keep_the_rewrite(self, rig):
        rig.filters["check"] = rewriting(priority=1)
        rig.put(job())
        rig.put(job(desiredState="Held"))
        for command in ("Resume", "Hold", "Cancel"):
            rig.do(command, "j")
        rig.do("Modify", "j", progress=5)
        assert (len(rig.calls), rig.status()["priority"]) == (1, 1)

    def test_no_command_gets_round_it(self, rig):
        rig.run(job())
        rig.filters["check"] = lambda call: 9
        for attempt in (
            lambda: rig.do("Modify", "j", {"priority": "1"}, user="root"),
            lambda: rig.do("Modify", "j", tasks=[task("more")]),
            lambda: rig.do("Modify", "j", add_excluded=["node"]),
            lambda: rig.do("Rerun", "j"),
            lambda: rig.do("Rerun", "j/t"),
            lambda: rig.run(job(priority=1)),
            lambda: rig.run(job(), rerun=True),
        ):
            with pytest.raises(UserError, match=r"refused it \(exit code 9\)"):
                attempt()
        assert (rig.spec(), rig.status()["id"], rig.held("j/t").stop_grace) == ({"tasks": [task()]}, 1, None)

    def test_a_verdict_on_a_superseded_form_is_dropped(self, rig):
        rig.filters["check"] = hang
        rig.put(job(project="first"))
        (stale,) = rig.unanswered
        rig.put(job(project="second"))
        rig.core.filter_answered(rig.now, FilterResult(stale.id, 0))
        rig.exchange()
        assert rig.state() == ("Submitted", "WaitingForFilter")
        assert [call.job["spec"]["project"] for call in rig.unanswered] == ["second"]

    def test_queued_work_waits_for_the_verdict_on_an_edit_and_the_job_keeps_its_cores(self, rig):
        rig.put(job("j", task(command="old", sweep="1-3")), job("other"))
        rig.filters["check"] = hang
        rig.put(job("j", task(command="new", sweep="1-3")), job("other"))
        rig.end("j/t/1")
        assert (rig.running, rig.cores()) == (["j/t/2"], 2)
        rig.filters["check"] = lambda call: 0
        rig.exchange()
        assert rig.held("j/t/3").definition.program.command == "new"

    def test_a_run_that_begins_while_an_edit_is_filtered_starts_once_the_edit_is_taken_back(self, rig):
        rig.put(job())
        rig.drain()
        rig.filters["check"] = lambda call: None if call.job["spec"].get("project") else 0
        rig.put(job(project="slow"))
        rig.do("Rerun", "j")
        assert (rig.status()["id"], rig.running) == (2, [])
        rig.put(job())
        assert rig.running == ["j/t"]

    @pytest.mark.parametrize(
        "edit",
        [job(project="bad"), job(template="absent"), job("j", task(), task("end", type="NodeRelease", runTime="9d"))],
        ids=["by the filter", "for its template", "by the Cluster"],
    )
    def test_a_queued_job_goes_on_once_its_edit_is_refused_for_any_reason(self, rig, edit):
        rig.put(job("first", task(cores=2)))
        rig.put(job())
        check = rig.filters["check"]
        rig.filters["check"] = hang
        rig.put(job(project="slow"))
        assert rig.state() == ("Queued", "WaitingForFilter")
        rig.filters["check"] = check
        rig.put(edit)
        assert len(rig.faults()) == 1
        assert rig.drain() == ["first/t", "j/t"]

    def test_a_cancel_ends_the_call_and_a_restart_makes_it_again(self, rig):
        rig.filters["check"] = hang
        rig.put(job(), job("k"))
        rig.do("Cancel", "j")
        assert (rig.state()[0], [*map(name_of, rig.unanswered)]) == ("Canceled", ["k"])
        rig.restart()
        assert [*map(name_of, rig.unanswered)] == ["k"]

    def test_removing_the_setting_frees_a_job_from_a_hung_filter(self, rig):
        rig.filters["check"] = hang
        rig.put(job())
        rig.put(cluster())
        assert (rig.running, rig.unanswered) == (["j/t"], [])


class TestActivation:
    @pytest.fixture
    def rig(self, make_rig):
        rig = make_rig(cores=4)
        rig.codes = {}
        rig.filters["gate"] = lambda call: rig.codes.get(name_of(call), 0)
        rig.put(cluster(activationFilter={"command": "gate"}, defaultHoldDuration="2m"))
        return rig

    @pytest.mark.parametrize("mode", ["Queued", "Balanced"])
    def test_a_yes_for_less_than_the_widest_sub_task_starts_the_job(self, rig, mode):
        rig.put(cluster(activationFilter={"command": "gate"}, scheduling={"mode": mode}))
        rig.put(job("j", task("narrow"), task("wide", cores=4)))
        assert (rig.running, [call.arguments[-1] for call in rig.calls]) == (["j/narrow"], ["1"])
        assert rig.drain() == ["j/narrow", "j/wide"]

    def test_it_is_asked_only_when_resources_are_ready_and_told_what_is_on_offer(self, rig):
        rig.put(job("a", task(cores=3), runTime="1h"))
        rig.put(job("b", task(cores=4)), job("c", runTime="1m"))
        assert [(name_of(call), call.arguments[1:]) for call in rig.calls] == [
            ("a", ["1", "false", "3"]),
            ("c", ["2", "true", "1"]),
        ]
        assert int(rig.calls[0].arguments[0]) < int(rig.calls[1].arguments[0])

    def test_1_starts_nothing_of_equal_or_lower_priority(self, rig):
        rig.codes["j"] = 1
        rig.put(job(), job("equal"), job("lower", priority=0))
        rig.put(job("higher", priority=4000))
        rig.advance(60)
        assert (rig.running, rig.state(), rig.state("equal")[1]) == (
            ["higher/t"],
            ("Queued", "WaitingForFilter"),
            "BlockedByFilter",
        )
        rig.codes.clear()
        assert rig.core.seconds_to_next_timer(rig.now) <= 5
        rig.advance(5)
        assert rig.running == ["higher/t", "j/t", "equal/t", "lower/t"]

    @pytest.mark.parametrize("answer", [2, 77, "timeout"])
    def test_2_and_all_that_counts_as_2_keep_its_resources_and_let_others_go_on(self, rig, answer):
        def gate(call):
            timeout = FilterResult(call.id, None, fault="timed out")
            return 0 if name_of(call) != "j" else timeout if answer == "timeout" else answer

        rig.filters["gate"] = gate
        rig.put(job("j", task(cores=3)), job("other", task(sweep="1-4")))
        rig.advance(5)
        assert (rig.running, rig.state()) == (["other/t/1"], ("Queued", "WaitingForFilter"))
        assert [*map(name_of, rig.calls)].count("j") == 2

    def test_3_holds_it_for_the_default_and_frees_its_resources(self, rig):
        rig.codes["j"] = 3
        rig.put(job("j", task(cores=4)), job("other"))
        rig.codes.clear()
        assert rig.drain() == ["other/t"]
        rig.restart()
        rig.advance(119)
        assert (rig.state(), rig.running) == (("Queued", "Held"), [])
        rig.advance(1)
        assert rig.running == ["j/t"]

    def test_3_keeps_to_a_hold_until_that_was_set_meanwhile(self, rig):
        rig.codes["j"] = None
        rig.put(job())
        rig.do("Hold", "j", "2027-01-01T00:00:30Z")
        rig.codes["j"] = 3
        rig.exchange()
        rig.codes.clear()
        rig.advance(30)
        assert rig.running == ["j/t"]

    def test_4_fails_it(self, rig):
        rig.codes["j"] = 4
        rig.put(job(), job("other"))
        assert (rig.state(), rig.running) == (("Failed", "RefusedByFilter"), ["other/t"])
        rig.codes.clear()
        rig.put(job(project="mended"), job("other"))
        assert rig.state()[0] == "Running"

    def test_an_edit_to_a_running_jobs_licences_does_not_get_round_it(self, rig):
        tasks = task("a"), task("b", dependsOn="a")
        rig.put(job("j", *tasks))
        rig.codes["j"] = 4
        rig.put(job("j", *tasks, licenses={"solver": 50}))
        assert (rig.drain(), rig.state()) == (["j/a"], ("Failed", "RefusedByFilter"))

    @pytest.mark.parametrize("code", [1, 2, 3, 4])
    def test_for_a_running_job_any_of_them_only_denies_the_growth(self, rig, code):
        rig.put(job("busy", task(cores=3)), job("j", task(sweep="1-9")))
        rig.codes["j"] = code
        rig.end("busy/t")
        rig.put(job("other"))
        rig.end("j/t/1")
        assert (rig.state()[0], rig.running) == ("Running", ["other/t", "j/t/2"])
        rig.codes.clear()
        rig.advance(5)
        assert (rig.cores(), rig.calls[-1].arguments[-1]) == (3, "2")

    def test_a_yes_covers_only_what_was_offered(self, rig):
        rig.put(job("busy", task(cores=3)))
        rig.filters["gate"] = hang
        rig.put(job("j", task(sweep="1-9")))
        rig.end("busy/t")
        rig.filters["gate"] = lambda call: 0 if call.arguments[-1] == "1" else 2
        rig.exchange()
        assert rig.cores() == 1

    def test_a_yes_to_an_earlier_form_does_not_start_the_edited_job(self, rig):
        rig.filters["gate"] = hang
        rig.put(job())
        rig.put(job(project="other"))
        rig.filters["gate"] = lambda call: 4 if "project" in call.job["spec"] else 0
        rig.exchange()
        assert (rig.state()[0], rig.starts) == ("Failed", [])

    def test_a_hung_one_holds_up_the_jobs_behind_for_five_seconds_only(self, rig):
        rig.codes["j"] = None
        rig.put(job(), job("other"))
        assert (rig.running, rig.core.seconds_to_next_timer(rig.now)) == ([], 5)
        rig.advance(5)
        assert rig.running == ["other/t"]

    def test_the_template_has_its_say_after_the_cluster_and_removal_ends_both(self, rig):
        rig.filters["own"] = lambda call: 1
        rig.put(job_template("default", activationFilters=[{"command": "own"}]))
        rig.put(job())
        assert ([call.filter.command for call in rig.calls], rig.running) == (["gate", "own"], [])
        rig.put(cluster())
        rig.put(job_template("default"))
        assert (rig.running, len(rig.calls)) == (["j/t"], 2)

    def test_nothing_is_preempted_until_it_has_said_0(self, rig):
        rig.put(cluster(activationFilter={"command": "gate"}, scheduling={"preemption": "Immediate"}))
        rig.put(job("low", task(cores=4), priority=0))
        rig.codes["j"] = 2
        rig.put(job())
        assert rig.held("low/t").stop_grace is None
        rig.codes.clear()
        rig.advance(5)
        asked = len(rig.calls)
        rig.let_stops_happen()
        assert (rig.running, len(rig.calls)) == (["j/t"], asked)
