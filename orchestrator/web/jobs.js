// The table of jobs, newest first. The server filters and pages it.

import { Poll, getJson } from "./api.js";
import { badge, byId, el, render } from "./dom.js";
import { clock, counted, duration, number } from "./format.js";
import { chosen, jobLink, link } from "./place.js";

const PAGE = 50;
const PHASES = ["Held", "Queued", "Admitted", "Running", "Stopping", "Succeeded", "Failed", "Cancelled"];
const PASSING = ["Admitted", "Stopping"];

export const jobsPoll = new Poll(document.querySelector("#jobs .problem"), async (signal) => {
  const names = ["search", "namespace", "queue", "phase", "cursor"];
  const filters = Object.fromEntries(names.map((name) => [name, chosen(name)]));
  const query = { ...filters, search: filters.search.toLowerCase(), order: "newest", limit: PAGE };
  const page = await getJson("api/v1/jobs", query, signal).catch((error) => {
    // After a refusal, the rows on show would answer some other question.
    if (error.status < 500) for (const id of ["phases", "job-rows", "pager"]) render(byId(id));
    throw error;
  });
  render(byId("phases"), phaseTabs(page.phases));
  render(byId("job-rows"), page.items.map(row));
  render(
    byId("pager"),
    el("span", summary(page, Object.values(filters).some(Boolean))),
    filters.cursor && el("a", { href: link({ cursor: "" }) }, "Newest"),
    page.next && el("a", { href: link({ cursor: page.next }) }, "Older →"),
  );
});

function phaseTabs(counts) {
  const tab = (phase, count) => {
    const current = phase === chosen("phase") && "true";
    const href = link({ phase, cursor: "" });
    const attributes = { href, "aria-current": current, "data-phase": count > 0 && phase };
    return el("a", attributes, phase || "All", el("b", number(count)));
  };
  const all = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const steady = PHASES.filter((phase) => !PASSING.includes(phase));
  // The phases that come and go stand last, so that the others never move under the pointer.
  const passing = PASSING.filter((phase) => counts[phase] || phase === chosen("phase"));
  return [tab("", all), [...steady, ...passing].map((phase) => tab(phase, counts[phase] ?? 0))];
}

function row(job) {
  const key = `${job.namespace}/${job.name}`;
  const { running, succeeded, total } = job.pods;
  return el(
    "tr",
    { class: key === chosen("job") && "chosen" },
    el("td", { title: key }, el("a", { href: jobLink(key) }, el("span.quiet", `${job.namespace}/`), job.name)),
    el("td", badge(job.phase)),
    el("td.extra", job.queue),
    el("td.number", { title: "Running or succeeded, of all" }, `${number(running + succeeded)}/${number(total)}`),
    el("td.number.extra", job.priority),
    el("td.number", { title: clock(job.submittedAt) }, duration(Date.now() - new Date(job.submittedAt))),
    el("td.why", { title: job.message }, job.message),
  );
}

function summary(page, filtered) {
  if (page.total === 0) return filtered ? "No job matches." : "No jobs yet. Try: muster submit -- echo hello";
  const part = page.items.length < page.total ? `${number(page.items.length)} of ` : "";
  return part + counted(page.total, "job");
}

byId("job-rows").addEventListener("click", ({ target }) => {
  if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a").click();
});
