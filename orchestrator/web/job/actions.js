// Hold, release, cancel and rerun, each for those who have the right.

import { PATIENCE, call, jobPath, tell } from "../common/api.js";
import { byId, el, render } from "../common/dom.js";
import { chosen, go, jobLink } from "../common/place.js";

const hasPods = (job) => ["Admitted", "Running"].includes(job.phase);
/** By a person or a policy. One that waits for other jobs, or for its time, has nothing to release. */
const isHeld = (job) => job.phase === "Held" && ["Held", "Aborted"].includes(job.reason);

const ACTIONS = {
  Hold: {
    right: "update",
    offered: (job) => !job.final && !isHeld(job),
    warning: (job) => hasPods(job) && "Its pods are stopped, and start afresh when it is released.",
    path: "/hold",
  },
  Release: { right: "update", offered: isHeld, path: "/release" },
  Cancel: {
    right: "delete",
    offered: (job) => !job.final,
    warning: () => "This cannot be undone.",
    method: "DELETE",
  },
  Rerun: { right: "create", offered: (job) => job.final, path: "/rerun" },
  "Rerun failed": {
    right: "create",
    offered: (job, spec) => job.final && spec.sweep && job.failedIndexes,
    path: "/rerun",
    parameters: { failed: true },
  },
};

const bar = byId("actions");

/** `changed` gets the job's status after an action. */
export function showActions(job, run, changed) {
  const offered = ([, action]) => job && run.rights.includes(action.right) && action.offered(job, run.spec);
  const names = Object.entries(ACTIONS).filter(offered).map(([name]) => name);
  render(bar, names.map((name) => el("button", { type: "button", "data-key": name }, name)));
  bar.onclick = ({ target }) => target.matches("button") && act(target.dataset.key, job, changed);
}

async function act(name, job, changed) {
  const { warning, path = "", method = "POST", parameters } = ACTIONS[name];
  const [key, caution] = [chosen("job"), warning?.(job)];
  if (bar.ariaBusy || (caution && !confirm(`${name} ${key}? ${caution}`))) return;
  // Browsers repeat a request when its connection breaks.
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const options = { method, headers, signal: AbortSignal.timeout(2 * PATIENCE) };
  bar.ariaBusy = "true";
  tell(byId("outcome"), "");
  try {
    const status = await (await call(jobPath(job) + path, { ...parameters, uid: job.uid }, options)).json();
    if (chosen("job") !== key) return;
    if (status.name === job.name) return changed(status);
    go(jobLink(`${status.namespace}/${status.name}`));
    tell(byId("outcome"), status.warnings.join("; "));
  } catch (error) {
    tell(byId("outcome"), `${name} ${key}: ${error.message}`);
  } finally {
    bar.ariaBusy = null;
  }
}
