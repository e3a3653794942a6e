// The table of jobs, newest first. The server filters and pages it.

import { Poll, getJson } from "../common/api.js";
import { badge, byId, el, holdingStill, render, tab } from "../common/dom.js";
import { clock, counted, duration, number, resources } from "../common/format.js";
import { choices, chosen, jobLink, link } from "../common/place.js";

const PAGE = 50;
const PHASES = ["Held", "Queued", "Admitted", "Running", "Stopping", "Succeeded", "Failed", "Cancelled"];
const PASSING = ["Admitted", "Stopping"];

const poll = new Poll(document.querySelector("#jobs .problem"), async (signal) => {
  const filters = choices("search", "namespace", "queue", "phase", "cursor");
  const query = { ...filters, search: "", key: filters.search.toLowerCase(), order: "newest", limit: PAGE };
  const page = await getJson("api/v1/jobs", query, signal).catch((error) => {
    // After a refusal, the rows on show would answer some other question.
    if (error.status < 500) for (const id of ["phases", "job-rows", "pager"]) render(byId(id));
    throw error;
  });
  render(byId("phases"), phaseTabs(page.phases));
  holdingStill(byId("job-rows"), () => render(byId("job-rows"), page.items.map(row)));
  render(byId("pager"), pager(summary(page, Object.values(filters).some(Boolean)), page.next));
});

// Each link holds the whole address, so any change of it calls for new rows.
export const showJobs = (shown) => poll.follow(shown && [location.hash]);

export const pager = (text, next) => [
  el("span", text),
  chosen("cursor") && el("a", { href: link({ cursor: "" }), "data-key": "newest" }, "Newest"),
  next && el("a", { href: link({ cursor: next }), "data-key": "older" }, "Older →"),
];

export function nameCell({ namespace, name }, uid) {
  const key = `${namespace}/${name}`;
  return el("td.name", { title: key }, el("a", { href: jobLink(key, uid) }, el("span.quiet", `${namespace}/`), name));
}

function phaseTabs(counts) {
  const of = (phase, count) => tab(link({ phase, cursor: "" }), phase === chosen("phase"), phase || "All", count, phase);
  const all = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const steady = PHASES.filter((phase) => !PASSING.includes(phase));
  // The phases that come and go stand last, so that the others never move under the pointer.
  const passing = PASSING.filter((phase) => counts[phase] || phase === chosen("phase"));
  return [of("", all), [...steady, ...passing].map((phase) => of(phase, counts[phase] ?? 0))];
}

function row(job) {
  const { running, succeeded, total } = job.pods;
  return el(
    "tr",
    { "data-key": `${job.namespace}/${job.name}` },
    nameCell(job),
    el("td", badge(job.phase)),
    el("td.extra", job.queue),
    el("td.extra.more", { title: job.submitter }, job.submitter),
    el("td.extra.more", resources(job.resources)),
    el("td.number", { title: "Running or succeeded, of all" }, `${number(running + succeeded)}/${number(total)}`),
    el("td.number.extra", job.priority),
    el("td.number", { title: clock(job.submittedAt) }, duration(Date.now() - new Date(job.submittedAt))),
    el("td.why.extra", { title: job.message }, job.message),
  );
}

function summary(page, filtered) {
  if (page.total === 0) return filtered ? "No job matches." : "No jobs yet. Try: muster submit -- echo hello";
  const part = page.items.length < page.total ? `${number(page.items.length)} of ` : "";
  return part + counted(page.total, "job");
}
