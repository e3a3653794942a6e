// One job's view. Its status drives the parts: the story, the actions, a sweep's table and the log.

import { Poll, getJson, jobPath, tell } from "../common/api.js";
import { badge, byId, clear, el, render } from "../common/dom.js";
import { chosen } from "../common/place.js";
import { showLog } from "../logs/viewer.js";
import { showActions } from "./actions.js";
import { story, timeline } from "./story.js";
import { showSweep } from "./sweep.js";

const FINAL = ["Succeeded", "Failed", "Cancelled"];
const DELETED = { phase: "Deleted", final: true, message: "This job has been deleted." };

/** The status, with `final`, and what the scheduler says of it while it waits. */
let job = null;
let advice = null;
/** Of the run that `job` is: its `uid`, its `spec` if Muster has one, and the caller's `rights`. */
let run = null;

function named() {
  const parts = chosen("job").split("/");
  // The address may have been written by anyone, and must not choose which route is called.
  if (parts.length !== 2 || !parts.every((part) => /^[a-z0-9][-a-z0-9.]*$/.test(part))) {
    throw new Error(`${chosen("job")} is not a job's namespace/name.`);
  }
  return { namespace: parts[0], name: parts[1] };
}

const poll = new Poll(document.querySelector("#job > .problem"), async (signal) => {
  const { namespace, name } = named();
  const status = await getJson(jobPath({ namespace, name }), { uid: chosen("uid") }, signal).catch((error) => {
    if (error.status !== 404 || !job) throw error;
    return { ...job, ...DELETED, pods: { ...job.pods, running: 0 } };
  });
  take(status);
  if (!run) {
    const [spec, rights] = await Promise.all([
      getJson(`${jobPath(job)}/spec`, { uid: job.uid }, signal).catch((error) => {
        if (!(error.status < 500)) throw error; // Another controller's pods have none.
      }),
      getJson(`web/rights/${namespace}`, {}, signal),
    ]);
    run = { uid: job.uid, spec, rights };
  }
  if (job.phase === "Queued") {
    const path = `api/v1/scheduling/reason/${namespace}/job/${name}`;
    const reply = await getJson(path, {}, signal).catch(() => ({})); // The status has the gist.
    if (!signal.aborted) advice = reply.data;
  }
  draw();
});

function take(status) {
  job = { final: FINAL.includes(status.phase), ...status };
  if (run?.uid !== job.uid) run = null;
  if (job.phase !== "Queued") advice = null;
  draw();
}

export function showJob(shown) {
  poll.follow(shown && [chosen("job"), chosen("uid")], () => {
    job = advice = run = null;
    clear(byId("job"));
    tell(byId("outcome"), "");
  });
  draw();
}

function draw() {
  const [namespace, ...name] = chosen("job").split("/");
  const title = [el("span.quiet", `${namespace}/`), name.join("/"), job && badge(job.phase)];
  render(byId("job-title"), chosen("job") && title);
  byId("job-parts").hidden = !job;
  render(byId("story"), job && story(job, advice));
  render(byId("timeline"), job && timeline(job));
  showActions(run?.spec && job.phase !== DELETED.phase && job, run, take);
  showSweep(job, run?.spec);
  showLog(job, run?.spec);
}
