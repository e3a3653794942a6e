// What each queue, user, namespace, group or project used: plots over time, and the totals.

import { Poll, getJson } from "../common/api.js";
import { byId, el, render } from "../common/dom.js";
import { duration, number } from "../common/format.js";
import { chosen } from "../common/place.js";

const REFRESH = 60000;
const STEPS = { hour: 3600, day: 86400 };
/** The rest share one colour. */
const MOST_SERIES = 6;
const PLOTS = {
  cpuHours: "CPU hours",
  gpuHours: "GPU hours",
  memoryGibHours: "Memory, in GiB hours",
  jobs: "Jobs that ended",
  lostCpuHours: "CPU hours lost to preemption",
  lostGpuHours: "GPU hours lost to preemption",
};

const poll = new Poll(document.querySelector("#usage .problem"), async (signal) => {
  const days = Math.min(Math.max(Number(chosen("span")) || 7, 1), 366);
  const step = days > 2 ? "day" : "hour";
  const last = Math.floor(Date.now() / 1000 / STEPS[step]);
  const length = Math.ceil((days * STEPS.day) / STEPS[step]);
  const times = Array.from({ length }, (_, place) => (last - length + 1 + place) * STEPS[step]);
  const since = new Date(times[0] * 1000).toISOString();
  const query = { by: chosen("by") || "queue", namespace: chosen("namespace"), since };
  const [totals, steps, { drawPlots }] = await Promise.all([
    getJson("api/v1/usage", query, signal),
    getJson("api/v1/usage", { ...query, step }, signal),
    import("./plots.js"),
  ]).catch((error) => {
    if (error.status < 500) for (const id of ["plots", "usage-rows"]) render(byId(id));
    throw error;
  });
  if (signal.aborted) return;
  const rows = totals.items.sort((a, b) => b.gpuHours - a.gpuHours || b.cpuHours - a.cpuHours);
  const plots = Object.entries(PLOTS)
    .filter(([field]) => rows.some((each) => each[field] > 0))
    .map(([field, title]) => ({ title, series: seriesOf(field, rows, steps.items, times) }));
  byId("usage-key").textContent = document.querySelector("[data-filter=by]").selectedOptions[0]?.label ?? "";
  render(byId("usage-rows"), rows.map(row));
  byId("usage-note").textContent = rows.length
    ? `Hours are of what pods requested.${step === "day" ? " Days are in UTC." : ""}`
    : "Nothing ran in this time.";
  drawPlots(byId("plots"), plots, times, step === "day");
  return REFRESH;
});

export const showUsage = (shown) => poll.follow(shown && ["by", "span", "namespace"].map(chosen));

const nameOf = ({ name }) => name || "(none)";
const colourOf = (place) => `--series-${Math.min(place, MOST_SERIES)}`;

function seriesOf(field, rows, steps, times) {
  const places = new Map(rows.map(({ name }, place) => [name, Math.min(place, MOST_SERIES)]));
  const series = rows.slice(0, MOST_SERIES + 1).map((each, place) => ({
    label: place < MOST_SERIES ? nameOf(each) : "Others",
    colour: colourOf(place),
    values: times.map(() => 0),
  }));
  for (const each of steps) {
    const [values, time] = [series[places.get(each.name)]?.values, times.indexOf(new Date(each.start) / 1000)];
    if (values && time >= 0) values[time] += each[field];
  }
  return series;
}

const row = (each, place) =>
  el(
    "tr",
    el("td.name", el("i.key", { "--key": `var(${colourOf(place)})` }), nameOf(each)),
    [each.jobs, each.cpuHours, each.gpuHours].map((value) => el("td.number", number(value))),
    el("td.number.extra", number(each.memoryGibHours)),
    el("td.number.extra", each.jobs > 0 && duration(each.meanWaitSeconds * 1000)),
    [each.preemptions, each.lostCpuHours, each.lostGpuHours].map((value) => el("td.number.extra", number(value))),
  );
