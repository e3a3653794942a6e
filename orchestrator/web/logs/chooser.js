// Chooses whose log is shown: an attempt, a pod or its number, and a container.

import { Poll, getJson, jobPath } from "../common/api.js";
import { byId, setOptions } from "../common/dom.js";
import { choices, chosen } from "../common/place.js";

/** Later pods are reached by their number. */
const MOST_PODS = 500;

const control = (name) => document.querySelector(`#logs [data-filter=${name}]`);

let job = null;
let pods = [];

const poll = new Poll(byId("pods-problem"), async (signal) => {
  if (job.phase === "Deleted") return Infinity;
  const query = { uid: job.uid, attempt: chosen("attempt"), limit: MOST_PODS };
  const { final } = job;
  pods = (await getJson(`${jobPath(job)}/pods`, query, signal)).items;
  draw();
  if (final) return Infinity;
});

/** Returns the choice as the logs route takes it. */
export function showChooser(status, spec) {
  if (status?.uid !== job?.uid) pods = [];
  job = status;
  poll.follow(job && [job.uid, job.final, chosen("attempt")]);
  if (!job) return null;
  const numbering = job.pods.total > 1 && (spec?.sweep ? "index" : "rank");
  for (const name of ["index", "rank"]) control(name).hidden = name !== numbering && !chosen(name);
  draw();
  return choices("attempt", "pod", "index", "rank", "container");
}

export const shortName = (pod) => (pod.startsWith(`${job.name}-`) ? pod.slice(job.name.length + 1) : pod);

function draw() {
  const attempts = Array.from({ length: job.attempts }, (_, place) => [`${place + 1}`, `Attempt ${place + 1}`]);
  const described = pods.map((pod) => [pod.name, [shortName(pod.name), pod.state, pod.node].join(" · ")]);
  const containers = [...new Set(pods.flatMap((pod) => pod.containers))];
  setOptions(control("attempt"), "All attempts", attempts, chosen("attempt"));
  setOptions(control("pod"), "All pods", described, chosen("pod"));
  setOptions(control("container"), "All containers", containers.map((name) => [name, name]), chosen("container"));
  control("container").hidden = containers.length < 2 && !chosen("container");
}
