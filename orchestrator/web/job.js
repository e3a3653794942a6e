// One job: why it is where it is, its timeline and its logs.

import { Poll, get, getJson } from "./api.js";
import { badge, byId, el, facts, render, titled } from "./dom.js";
import { clock, counted, duration, number } from "./format.js";
import { chosen, nodeLink } from "./place.js";

const LOG_LINES = 200;
const LOG_CHARACTERS = 100000;
const COLOURS = /\x1b\[[0-9;]*[A-Za-z]/g;

function pathParts() {
  const parts = chosen("job").split("/");
  // The address may have been written by anyone, and must not choose which route is called.
  if (parts.length !== 2 || !parts.every((part) => /^[a-z0-9][-a-z0-9.]*$/.test(part))) {
    throw new Error(`${chosen("job")} is not a job's namespace/name.`);
  }
  return parts;
}

export const jobPoll = new Poll(document.querySelector("#detail > .problem"), async (signal) => {
  const [namespace, name] = pathParts();
  const job = await getJson(`api/v1/jobs/${namespace}/${name}`, {}, signal);
  if (job.phase !== "Queued" || !byId("story").hasChildNodes()) render(byId("story"), story(job));
  if (job.phase !== "Queued") return;
  const path = `api/v1/scheduling/reason/${namespace}/job/${name}`;
  const reply = await getJson(path, {}, signal).catch(() => ({})); // The status has the gist.
  if (!signal.aborted) render(byId("story"), story(job, reply.data));
});

export const logPoll = new Poll(document.querySelector("#logs .problem"), async (signal) => {
  const [namespace, name] = pathParts();
  const response = await get(`api/v1/jobs/${namespace}/${name}/logs`, { tail: LOG_LINES }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let piece; text.length <= LOG_CHARACTERS && !(piece = await reader.read()).done; ) {
    text += piece.value;
  }
  await reader.cancel();
  if (text.length > LOG_CHARACTERS) {
    text = `${text.slice(0, LOG_CHARACTERS)}\n… For the rest: muster logs ${namespace}/${name}`;
  }
  const box = byId("log-text");
  if (signal.aborted || (box.contains(getSelection().anchorNode) && !getSelection().isCollapsed)) return;
  const atEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
  render(box, text.replace(COLOURS, ""));
  if (atEnd) box.scrollTop = box.scrollHeight;
});

function story(job, advice) {
  const { failure, warnings } = job;
  return [
    el("p.quiet", job.namespace),
    el("h2", job.name, badge(job.phase)),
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
      ["Attempts", attempts(job)],
      ["Failed indexes", job.failedIndexes],
      ["Scheduled by", { native: "kube-scheduler", volcano: "Volcano" }[job.mode]],
      ["Submitted", clock(job.submittedAt)],
      ["Took", job.finishedAt && duration(new Date(job.finishedAt) - new Date(job.submittedAt))],
      ["Workflow", workflow(job.workflowId)],
    ]),
    el("div", failure && titled("Latest failure", failed(failure))),
    el("div", warnings.length > 0 && titled("Warnings", el("ul", warnings.map((text) => el("li", text))))),
    titled("Timeline", el("ol.timeline", job.timeline.map(transition))),
  ];
}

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
  const list = byId("workflows");
  if (!id || list.hidden) return id;
  const href = `${list.href}/${encodeURIComponent(id)}`;
  return el("a", { href, target: "_blank", rel: "noreferrer" }, "Open in Temporal UI ↗");
}

const failed = (failure) =>
  facts([
    ["Pod", failure.pod],
    ["Container", failure.container],
    ["Node", failure.node && el("a", { href: nodeLink(failure.node) }, failure.node)],
    ["Exit code", failure.exitCode],
    ["Reason", [failure.reason, failure.message].filter(Boolean).join(": ")],
  ]);

function transition({ time, phase, reason, message }, index, timeline) {
  const plain = reason === phase; // Its message would only say the same again.
  const news = !plain && message !== timeline[index - 1]?.message;
  return el(
    "li",
    { "data-phase": phase },
    el("time", { datetime: time, title: time }, clock(time)),
    el("b", phase, !plain && ` · ${reason}`),
    news && el("p.quiet", message),
  );
}
