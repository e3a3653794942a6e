// Finished runs, the latest first, for as long as the archive keeps them.

import { Poll, getJson } from "../common/api.js";
import { badge, byId, el, render } from "../common/dom.js";
import { between, clock, counted, resources } from "../common/format.js";
import { choices } from "../common/place.js";
import { nameCell, pager } from "../overview/jobs.js";

const PAGE = 50;
/** A page of a search may be short or empty, so several make one here. */
const MOST_REQUESTS = 10;
const REFRESH = 10000;
const DAY = 86400e3;

const poll = new Poll(document.querySelector("#history .problem"), async (signal) => {
  const filters = choices("search", "namespace", "user", "queue", "phase", "days", "cursor");
  const { days, search, ...query } = filters;
  const since = days > 0 && new Date(Date.now() - days * DAY).toISOString();
  const runs = [];
  let { cursor } = filters;
  for (let asked = 0; !asked || (cursor && runs.length < PAGE && asked < MOST_REQUESTS); asked++) {
    const asking = { ...query, search: search.toLowerCase(), since, cursor, limit: PAGE - runs.length };
    const page = await getJson("api/v1/history", asking, signal).catch((error) => {
      if (error.status < 500) for (const id of ["run-rows", "run-pager"]) render(byId(id));
      throw error;
    });
    runs.push(...page.items);
    cursor = page.next;
  }
  const none = Object.values(filters).some(Boolean) ? "No run matches." : "No job has ended yet.";
  render(byId("run-rows"), runs.map(row));
  render(byId("run-pager"), pager(runs.length || cursor ? counted(runs.length, "run") : none, cursor));
  return REFRESH;
});

export const showHistory = (shown) => poll.follow(shown && [location.hash]);

const row = (run) =>
  el(
    "tr",
    { "data-key": run.uid },
    nameCell(run, run.uid),
    el("td", badge(run.phase)),
    el("td.extra", { title: run.submitter }, run.submitter),
    el("td.extra", run.queue),
    el("td.extra.more", resources(run.resources)),
    el("td.number.extra", between(run.submittedAt, run.startedAt)),
    el("td.number.extra", between(run.startedAt, run.finishedAt)),
    el("td.number.when", run.finishedAt && clock(run.finishedAt)),
    el("td.why.extra", { title: run.message }, run.message),
  );
