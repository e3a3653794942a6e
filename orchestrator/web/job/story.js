// Why a job is where it is, and how it got there.

import { el, facts, titled } from "../common/dom.js";
import { between, clock, counted, number } from "../common/format.js";
import { link, nodeLink, overviewLink } from "../common/place.js";
import { session } from "../common/session.js";

export function story(job, advice) {
  const { failure, warnings } = job;
  return [
    el(
      "div.says",
      { "data-phase": job.phase },
      el("p", job.message),
      advice?.notes?.map((note) => el("p", note)),
    ),
    facts([
      ["Queue", job.queue && `${job.queue}, priority ${job.priority ?? 0}`],
      ["Place in line", advice?.position && number(advice.position)],
      ["Estimated start", estimate(advice?.estimatedStart)],
      ["Pods", pods(job.pods)],
      ["Nodes", job.pods.running > 0 && session?.nodes && onTheMap(job)],
      ["Attempts", attempts(job)],
      ["Failed indexes", job.failedIndexes],
      ["Scheduled by", { native: "kube-scheduler", volcano: "Volcano" }[job.mode]],
      ["Submitted", clock(job.submittedAt)],
      ["By", job.submitter],
      ["Took", between(job.submittedAt, job.finishedAt)],
      ["Workflow", workflow(job.workflowId)],
    ]),
    el("div", failure && titled("Latest failure", failed(failure))),
    el("div", warnings.length > 0 && titled("Warnings", el("ul", warnings.map((text) => el("li", text))))),
  ];
}

export const timeline = (job) => job.timeline.map(transition);

const onTheMap = ({ namespace, name }) =>
  el("a", { href: overviewLink({ nodes: `${namespace}/${name}` }) }, "Show on the map");

const estimate = (start) => start && [start.time && `${clock(start.time)}. `, start.message];

function pods(counts) {
  const states = ["running", "succeeded", "failed"].filter((state) => counts[state]);
  const parts = states.map((state) => `${number(counts[state])} ${state}`);
  return parts.length ? `${number(counts.total)} (${parts.join(", ")})` : number(counts.total);
}

function attempts(job) {
  const causes = [
    job.preemptions && counted(job.preemptions, "preemption"),
    job.retries && `${job.retries} ${job.retries === 1 ? "retry" : "retries"}`,
  ].filter(Boolean);
  return job.attempts + (causes.length ? `, with ${causes.join(" and ")}` : "");
}

function workflow(id) {
  if (!id || !session?.workflows) return id;
  const href = `${session.workflows}/${encodeURIComponent(id)}`;
  return el("a", { href, target: "_blank", rel: "noreferrer" }, "Open in Temporal UI ↗");
}

const failed = (failure) =>
  facts([
    ["Pod", failure.pod && el("a", { href: link({ pod: failure.pod, index: "", rank: "", attempt: "" }) }, failure.pod)],
    ["Container", failure.container],
    ["Node", failure.node && session?.nodes ? el("a", { href: nodeLink(failure.node) }, failure.node) : failure.node],
    ["Exit code", failure.exitCode],
    ["Reason", [failure.reason, failure.message].filter(Boolean).join(": ")],
  ]);

function transition({ time, phase, reason, message }, index, all) {
  const plain = reason === phase; // Its message would only say the same again.
  const news = !plain && message !== all[index - 1]?.message;
  return el(
    "li",
    { "data-phase": phase },
    el("time", { datetime: time, title: time }, clock(time)),
    el("b", phase, !plain && ` · ${reason}`),
    news && el("p.quiet", message),
  );
}
