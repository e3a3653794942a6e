// A sweep's elements, with the parameters and the result of each.

import { Poll, getJson, jobPath } from "../common/api.js";
import { badge, byId, el, render, tab } from "../common/dom.js";
import { between, number } from "../common/format.js";
import { chosen, link } from "../common/place.js";

const PAGE = 50;

let job = null;
let sweep = null;
/** The one that the sweep runs. Hooks have pods too. */
let task = null;
/** By index, once the job has ended. */
let results = null;

const poll = new Poll(document.querySelector("#sweep .problem"), async (signal) => {
  if (job.phase === "Deleted") return Infinity;
  const { final } = job;
  if (final) results ??= await allResults(signal);
  const all = elements();
  const failed = new Set(parseRanges(job.failedIndexes));
  for (const result of results?.values() ?? []) if (!result.succeeded) failed.add(result.index);
  const listed = sorted(chosen("elements") === "failed" ? [...failed].sort((a, b) => a - b) : all);
  const from = Math.max(Math.min(parseInt(chosen("from")) || 0, listed.length - 1), 0);
  const page = listed.slice(from, from + PAGE);
  const pods = await latestPods(page, signal);
  const filter = (elements, ...rest) => tab(link({ elements, from: "" }), chosen("elements") === elements, ...rest);
  const turn = (to, text) => el("a", { href: link({ from: to || "" }), "data-key": text }, text);
  render(byId("sweep-tabs"), filter("", "All", all.length), filter("failed", "Failed", failed.size, "Failed"));
  render(byId("sweep-head"), head());
  render(byId("sweep-rows"), page.map((index) => row(index, pods.get(index), failed.has(index))));
  render(
    byId("sweep-pager"),
    listed.length > PAGE && el("span", `${number(from + 1)} to ${number(from + page.length)} of ${number(listed.length)}`),
    from > 0 && turn(Math.max(from - PAGE, 0), "← Previous"),
    from + PAGE < listed.length && turn(from + PAGE, "Next →"),
  );
  if (final) return Infinity;
});

export function showSweep(status, spec) {
  if (spec?.sweep !== sweep) results = null;
  [job, sweep, task] = [status, spec?.sweep, spec?.tasks[0].name];
  byId("sweep").hidden = !sweep;
  poll.follow(sweep && [job.uid, job.final, location.hash]);
}

async function allResults(signal) {
  const found = new Map(job.results.map((result) => [result.index, result]));
  for (let page = job.resultsOmitted ? 0 : undefined; page !== undefined; ) {
    const { items, next } = await getJson(`${jobPath(job)}/results`, { uid: job.uid, page }, signal);
    for (const result of items) found.set(result.index, result);
    page = next;
  }
  return found;
}

async function latestPods(indexes, signal) {
  const pods = new Map();
  for (let offset = indexes.length ? 0 : undefined; offset !== undefined; ) {
    const query = { uid: job.uid, indexes: indexes.join(), offset };
    const { items, next } = await getJson(`${jobPath(job)}/pods`, query, signal);
    for (const pod of items) if (pod.task === task) pods.set(pod.index, pod);
    offset = next;
  }
  return pods;
}

/** Reads `1-3,7,10-20:5`, which the server has checked. */
function parseRanges(text) {
  const spans = (text?.split(",") ?? []).flatMap((part) => {
    const [first, last = first, step = 1] = part.split(/[-:]/).map(Number);
    return Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, place) => first + place * step);
  });
  return [...new Set(spans)].sort((a, b) => a - b);
}

const names = () => Object.keys(sweep.parameters ?? {}).sort();

function elements() {
  if (sweep.indexes) return parseRanges(sweep.indexes);
  const length = names().reduce((product, name) => product * sweep.parameters[name].length, 1);
  return Array.from({ length: sweep.count ?? length }, (_, index) => index);
}

/** As `Sweep.parameters_of` has it: the names are sorted, and the last changes fastest. */
function parametersOf(index) {
  const values = names().reverse().map((name) => {
    const all = sweep.parameters[name];
    const value = all[index % all.length];
    index = Math.floor(index / all.length);
    return value;
  });
  return values.reverse();
}

/** By a parameter or by the result, and downwards after a `-`. Numbers sort as numbers, and blanks last. */
function sorted(indexes) {
  const [, down, by] = /^(-?)(.*)$/s.exec(chosen("sort"));
  if (!by) return indexes;
  const place = names().indexOf(by);
  const valueOf = (index) => (place < 0 ? results?.get(index)?.message?.trim() : parametersOf(index)[place]) ?? "";
  const kind = (value) => (value === "" ? 2 : Number(Number.isNaN(Number(value))));
  const order = (a, b) => (kind(a) ? (a > b) - (a < b) : a - b) * (down ? -1 : 1);
  const pairs = indexes.map((index) => [index, valueOf(index)]);
  return pairs.sort(([, a], [, b]) => kind(a) - kind(b) || order(a, b)).map(([index]) => index);
}

function head() {
  const column = (title, by) => {
    const order = by && { [by]: "ascending", [`-${by}`]: "descending" }[chosen("sort")];
    const href = link({ sort: order === "ascending" ? `-${by}` : by, from: "" });
    return el("th", { "aria-sort": order }, el("a", { href }, title));
  };
  return [
    column("Element", ""),
    el("th", "State"),
    names().map((name) => column(name, name)),
    el("th.number.extra", "Exit code"),
    el("th.number.extra", "Took"),
    el("th.extra", "Node"),
    column("Result", "@result"),
  ];
}

function row(index, pod, failed) {
  const result = results?.get(index);
  const unstarted = job.final ? "Not run" : "Waiting";
  const state = failed ? "Failed" : result ? "Succeeded" : (pod?.state ?? unstarted);
  const href = link({ index, pod: "", attempt: "" });
  return el(
    "tr",
    { "data-key": index, class: String(index) === chosen("index") && "chosen" },
    el("td", el("a", { href, title: "Show its log" }, index)),
    el("td", badge(state)),
    parametersOf(index).map((value) => el("td", { title: value }, value)),
    el("td.number.extra", result?.exitCode ?? pod?.exitCode),
    el("td.number.extra", between(pod?.startedAt, pod?.finishedAt)),
    el("td.extra", pod?.node),
    el("td.why", { title: result?.message }, result?.message),
  );
}

byId("sweep-rows").addEventListener("click", () => {
  if (getSelection().isCollapsed) byId("logs").scrollIntoView({ block: "nearest" });
});
