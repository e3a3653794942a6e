// Builds elements. Strings only ever become text nodes or attribute values.

import { number } from "./format.js";

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `el("p.quiet", {title: "..."}, "text")`. Names that start with `--` are CSS properties. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value || value === "" || value === 0) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** Changes only what differs, so that a refresh keeps focus, selection and scrolling. */
export function render(parent, ...children) {
  const asNode = (child) => (child instanceof Node ? child : new Text(child));
  reconcile(parent, present(children).map(asNode));
}

/** Keeps the focused part of a scrolled list in place: the browser's own anchor may be replaced. */
export function holdingStill(list, change) {
  const focus = document.activeElement;
  const scrolled = list.contains(focus) && list.getBoundingClientRect().top < 0;
  const top = focus?.getBoundingClientRect().top;
  change();
  if (scrolled && focus.isConnected) scrollBy(0, focus.getBoundingClientRect().top - top);
}

/** An element with a `data-key` stays the same one wherever it moves. Others pair off in order. */
function reconcile(parent, wanted) {
  const keyOf = (node) => node.dataset?.key ?? "";
  const spare = Map.groupBy([...parent.childNodes].reverse(), keyOf);
  const nodes = wanted.map((node) => patched(spare.get(keyOf(node))?.pop(), node));
  const kept = new Set(nodes);
  for (const old of [...parent.childNodes]) if (!kept.has(old)) old.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patched(old, node) {
  if (old?.isEqualNode(node)) return old;
  if (!(old instanceof Element) || old.nodeName !== node.nodeName) return node;
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (name === "style") old.style.cssText = value; // The page's policy forbids the attribute.
    else old.setAttribute(name, value);
  }
  reconcile(old, [...node.childNodes]);
  return old;
}

export function clear(root) {
  for (const view of root.querySelectorAll("[data-view]")) view.replaceChildren();
}

export function setOptions(select, all, options, chosen) {
  const shown = new Map([["", all], ...options]);
  if (!shown.has(chosen)) shown.set(chosen, chosen);
  render(select, [...shown].map(([value, label]) => el("option", { value }, label)));
  if (select.value !== chosen) select.value = chosen;
}

export const badge = (phase, text = phase) => el("span.badge", { "data-phase": phase }, text);

/** Layers from back to front, as `{className: fraction}`. */
export function bar(layers) {
  const drawn = Object.entries(layers).filter(([, fraction]) => fraction > 0);
  const to = (fraction) => ({ "--to": `${(Math.min(fraction, 1) * 100).toFixed(1)}%` });
  return el("span.bar", drawn.map(([name, fraction]) => el(`i.${name}`, to(fraction))));
}

export function facts(rows) {
  const known = rows.filter(([, value]) => value || value === 0);
  return el("dl", known.map(([name, value]) => el("div", el("dt", name), el("dd", value))));
}

export const titled = (title, ...body) => el("section", el("h3", title), body);

/** One of a row of links that filter a table. */
export function tab(href, current, name, count, phase) {
  const attributes = { href, "aria-current": current && "true", "data-phase": count > 0 && phase };
  return el("a", attributes, name, el("b", number(count)));
}
