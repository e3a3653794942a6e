// Builds elements. Strings only ever become text nodes or attribute values.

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
    else if (value || value === "") element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** Changes only what differs, so that a refresh keeps focus, selection and scrolling. */
export function render(parent, ...children) {
  const asNode = (child) => (child instanceof Node ? child : new Text(child));
  reconcile(parent, present(children).map(asNode));
}

function reconcile(parent, wanted) {
  const existing = [...parent.childNodes];
  for (const extra of existing.slice(wanted.length)) extra.remove();
  wanted.forEach((node, index) => {
    const old = existing[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) {
      reconcile(old, [...node.childNodes]);
    } else old.replaceWith(node);
  });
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
  return el("dl", known.map(([name, value]) => [el("dt", name), el("dd", value)]));
}

export const titled = (title, ...body) => el("section", el("h3", title), body);
