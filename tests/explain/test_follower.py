"""A replica that does not lead, in this process, beside the one that does."""

import time

from activities.validation.validator import JobValidator
from muster.models.advice import Verdict
from orchestrator.backend.advice.advisor import Advisor
from orchestrator.service import _context
from orchestrator.settings import Settings
from orchestrator.temporal.client import connect
from orchestrator.watching import watching
from scheduler.kube.lease import Election
from scheduler.live.events import EventRecorder
from scheduler.live.store import JobStore
from scheduler.live.view import Observer
from tests.api.jobs import job, reach
from tests.support.waiting import async_wait_for


async def test_it_answers_with_no_leader_and_a_status_write_is_no_change(
    sandbox, client, kube, namespace
):
    client.submit(job("huge", cpu="5"))
    client.submit(job("stuck", hold=True))
    reach(client, "stuck", reason="Held")
    settings, key = Settings(**sandbox.env), f"{namespace}/huge"
    async with watching(settings) as watched:
        api, view = watched.kube, watched.view
        election = Election(api, "unused", "follower", 5)
        context = await _context(settings, watched, await connect(settings), election)
        await view.ready.wait()
        advisor = Advisor(context, JobValidator(context), election)
        advice = await advisor.reason(view.jobs[key])
        assert (advice.verdict, advice.reason) == (Verdict.NEVER_FITS, "NoLeader")
        assert advice.bad_nodes == client.why("huge").bad_nodes
        held = await advisor.reason(view.jobs[f"{namespace}/stuck"])
        assert (held.verdict, held.schedulable, held.estimated_start.time) == ("Held", False, None)

        changed, observer = [], Observer()
        observer.job_changed = lambda old, new: changed.append((new or old).key)
        view.observers.append(observer)
        kube.patch("PodGroup", "huge", {"status": {"note": "for people"}}, namespace)
        await async_wait_for(lambda: view.jobs[key].raw["status"]["note"])
        assert key not in changed

        def recorder(volcano_installed):
            told = EventRecorder(api, view, JobStore(api, view, volcano_installed))
            told.job_changed(None, view.jobs[key])
            told._unchecked[key] = None
            return bool(told._untold), bool(told._due(time.time() + 60))

        assert (recorder(False), recorder(True)) == ((True, True), (False, False))
