// Each queue's use against its share.

import { Poll, getJson } from "../common/api.js";
import { badge, bar, byId, el, render, setOptions } from "../common/dom.js";
import { amount, inOrder, number, percent, ratio, resourceName } from "../common/format.js";
import { chosen, link } from "../common/place.js";
import { session } from "../common/session.js";
import { capacity } from "./nodes.js";

let queues = null;

const poll = new Poll(document.querySelector("#queues .problem"), async (signal) => {
  queues = (await getJson("api/v1/queues", { mine: !session.allQueues }, signal)).items;
  drawQueues();
});

addEventListener("capacity", drawQueues);

export function showQueues(shown) {
  poll.follow(shown && session && [session.allQueues]);
  if (!session) queues = null;
  byId("queues-title").textContent = session?.allQueues === false ? "Your queues" : "Queues";
  drawQueues();
}

function drawQueues() {
  const names = (queues ?? []).map((queue) => [queue.name, queue.name]);
  setOptions(document.querySelector("#jobs [data-filter=queue]"), "All queues", names, chosen("queue"));
  if (!queues) return;
  const depths = new Map(); // A parent comes before its children.
  for (const queue of queues) depths.set(keyOf(queue), (depths.get(queue.parent) ?? -1) + 1);
  const scales = new Map();
  for (const queue of queues) {
    for (const [resource, quantity] of [queue.allocated, queue.deserved].flatMap(Object.entries)) {
      const least = Math.max(capacity.get(resource) ?? 0, scales.get(resource) ?? 0);
      scales.set(resource, Math.max(least, amount(quantity)));
    }
  }
  const rows = queues.map((queue) => row(queue, depths.get(keyOf(queue)), scales));
  render(byId("queue-rows"), rows, !rows.length && el("p.quiet", "A queue shows here once a job of yours is in it."));
}

const keyOf = (queue) => (queue.namespace ? `${queue.namespace}/${queue.name}` : queue.name);

function row(queue, depth, scales) {
  const resources = inOrder([queue.allocated, queue.requested].flatMap(Object.keys));
  const jobs = [[queue.runningJobs, "running"], [queue.waitingJobs, "waiting"]]
    .filter(([count]) => count)
    .map(([count, what]) => `${number(count)} ${what}`);
  const href = link({ queue: queue.name, namespace: queue.namespace ?? "", cursor: "" });
  return el(
    "div.queue",
    { "--depth": depth, "data-key": keyOf(queue) },
    el(
      "header",
      el("a", { href, title: `Weight ${queue.weight}, priority ${queue.priority}` }, keyOf(queue)),
      queue.state !== "Open" && badge("Failed", queue.state),
      queue.share > 0 && el("span.quiet", `${percent(queue.share)} of its share`),
      el("span.quiet", jobs.join(", ") || "idle"),
    ),
    resources.filter((name) => name !== "pods").map((name) => use(queue, name, scales.get(name))),
    queue.warnings?.map((warning) => el("p.problem", warning)),
  );
}

function use(queue, resource, scale = 1) {
  const [used, wanted] = [queue.allocated, queue.requested].map((of) => amount(of[resource]));
  const share = queue.deserved[resource] && amount(queue.deserved[resource]);
  const title = Object.entries({
    "In use": queue.allocated, Wanted: queue.requested, Share: queue.deserved,
    Guarantee: queue.guarantee, Capability: queue.capability,
  })
    .filter(([, amounts]) => amounts[resource])
    .map(([what, amounts]) => `${what}: ${ratio(resource, amount(amounts[resource]))}`);
  return el(
    "div.amount",
    { title: [resource, ...title].join("\n") },
    el("span", resourceName(resource)),
    bar({
      wanted: wanted / scale,
      borrowed: used > share ? used / scale : 0,
      used: Math.min(used, share ?? used) / scale,
      share: share / scale,
    }),
    el("span", ratio(resource, used, share)),
  );
}
