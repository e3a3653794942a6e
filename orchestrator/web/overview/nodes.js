// The map of nodes, and one node's details.

import { Poll, getJson } from "../common/api.js";
import { badge, bar, byId, el, facts, render, setOptions, titled } from "../common/dom.js";
import { amount, counted, inOrder, number, percent, ratio, resourceName } from "../common/format.js";
import { chosen, go, jobLink, nodeLink } from "../common/place.js";
import { session } from "../common/session.js";

const MOST_TILES = 24;
const MOST_TOTALS = 4;
const DENSE_AREA = 110000;
const BY_NAME = new Intl.Collator("en", { numeric: true });

/** What the cluster's nodes hold in all, by resource. */
export const capacity = new Map();
let nodes = null;
let shown = [];

const poll = new Poll(document.querySelector("#nodes .problem"), async (signal) => {
  nodes = (await getJson("api/v1/nodes", {}, signal)).items;
  nodes.sort((a, b) => BY_NAME.compare(a.name, b.name));
  capacity.clear();
  for (const [resource, { whole }] of totals(nodes)) capacity.set(resource, whole);
  dispatchEvent(new Event("capacity"));
  drawNodes();
});

export function showNodes(visible) {
  poll.follow(visible && session?.nodes);
  byId("nodes").hidden = session?.nodes === false;
  if (!session?.nodes) {
    nodes = null;
    capacity.clear();
    render(byId("node-details"), session && el("p.problem", "You may not list nodes."));
  }
  if (visible) drawNodes();
}

function drawNodes() {
  if (!nodes) return;
  const [text, resource] = [chosen("nodes").toLowerCase(), chosen("resource")];
  shown = nodes.filter((node) => !text || node.jobs.includes(text) || words(node).some((word) => word.includes(text)));
  const options = inOrder(capacity.keys()).map((name) => [name, resourceName(name)]);
  setOptions(document.querySelector("[data-filter=resource]"), "Most used", options, resource);
  drawTotals();
  drawMap(resource, chosen("node"));
  drawLegend();
  if (chosen("node")) render(byId("node-details"), details(chosen("node")));
}

function words(node) {
  const labels = Object.entries(node.labels).map(([name, value]) => `${name}=${value}`);
  return [node.name, trouble(node), ...labels, ...node.taints].map((word) => word.toLowerCase());
}

const isSetAside = (node) => node.exclusions?.some((each) => each.state === "SetAside");

function trouble(node) {
  if (!node.ready) return "not ready";
  return node.cordoned ? "cordoned" : isSetAside(node) ? "set aside" : "";
}

function totals(some) {
  const sums = new Map();
  for (const node of some) {
    for (const [resource, quantity] of Object.entries(node.allocatable)) {
      if (quantity === "0") continue;
      if (!sums.has(resource)) sums.set(resource, { used: 0, whole: 0 });
      sums.get(resource).used += amount(node.allocated[resource]);
      sums.get(resource).whole += amount(quantity);
    }
  }
  return sums;
}

function useOf(node, resource) {
  const fraction = (name) => amount(node.allocated[name]) / amount(node.allocatable[name]) || 0;
  const resources = resource ? [resource] : Object.keys(node.allocatable);
  return Math.min(Math.max(0, ...resources.map(fraction)), 1);
}

function drawTotals() {
  const sums = totals(shown);
  const main = inOrder(sums.keys()).filter((name) => /^(cpu|memory)$|\//.test(name));
  render(
    byId("totals"),
    main.slice(0, MOST_TOTALS).map((name) => {
      const { used, whole } = sums.get(name);
      const caption = [resourceName(name), el("b", percent(used / whole)), ratio(name, used, whole)];
      return el("div", el("p", caption), bar({ used: used / whole }));
    }),
  );
}

function drawMap(resource, selected) {
  const [map, dense] = [byId("node-map"), shown.length > MOST_TILES];
  const side = Math.floor(Math.sqrt(DENSE_AREA / shown.length)) - 1;
  map.classList.toggle("dense", dense);
  map.style.setProperty("--cell", `${Math.min(Math.max(side, 4), 24)}px`);
  const cell = (node) => {
    const used = useOf(node, resource);
    const state = !node.ready ? "down" : trouble(node) ? "cordoned" : "";
    const marks = `${state} ${node.name === selected ? "chosen" : ""}`;
    const title = [node.name, percent(used), trouble(node)].filter(Boolean).join(", ");
    const attributes = { class: marks.trim(), title };
    if (dense) return el("i", { ...attributes, "--use": percent(used) });
    const href = nodeLink(node.name);
    return el("a", { ...attributes, href }, el("p", node.name), bar({ used }));
  };
  render(map, shown.map(cell));
}

function drawLegend() {
  const count = (state) => shown.filter((node) => trouble(node) === state).length;
  const key = (name, text) => el("span", el(`i.key.${name}`), text);
  const part = shown.length < nodes.length ? `${number(shown.length)} of ` : "";
  render(
    byId("node-legend"),
    el("span", part, counted(nodes.length, "node")),
    shown.length > MOST_TILES && key("ramp", "empty to full"),
    count("cordoned") > 0 && key("cordoned", `${number(count("cordoned"))} cordoned`),
    count("set aside") > 0 && key("cordoned", `${number(count("set aside"))} set aside`),
    count("not ready") > 0 && key("down", `${number(count("not ready"))} not ready`),
  );
}

function details(name) {
  const node = nodes.find((each) => each.name === name);
  if (!node) return el("p.problem", `There is no node named ${name}.`);
  const sums = totals([node]);
  const use = (resource) => {
    const { used, whole } = sums.get(resource);
    const parts = [resourceName(resource), bar({ used: used / whole }), ratio(resource, used, whole)];
    return el("div.amount", { title: resource }, parts.map((part) => el("span", part)));
  };
  const list = (title, items) =>
    items.length > 0 && titled(title, el("ul", items.map((item) => el("li", item))));
  return [
    el("h2", node.name, trouble(node) ? badge("Failed", trouble(node)) : badge("Succeeded", "ready")),
    titled("In use", inOrder(sums.keys()).map(use)),
    list("Jobs", node.jobs.map((job) => el("a", { href: jobLink(job) }, job))),
    list("Taints", node.taints),
    titled("Labels", facts(Object.entries(node.labels).map(([key, value]) => [key, value || "–"]))),
  ];
}

// Thousands of links would trap the keyboard, which reaches a node through the filter instead.
byId("node-map").addEventListener("click", ({ target, currentTarget: map }) => {
  if (target.matches(".dense > i")) {
    go(nodeLink(shown[[...map.children].indexOf(target)].name));
  }
});
