// Marks the searched text in the lines on show, and steps from one such line to the next.

import { byId } from "../common/dom.js";
import { counted, number } from "../common/format.js";

const [input, box] = [byId("log-search"), byId("log-text")];

/** By row, where the text is in it. A row never changes. */
let ranges = new WeakMap();
let found = [];
let current = null;

export const sought = () => input.value && new RegExp(input.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");

export function mark() {
  const pattern = sought();
  found = [...(pattern ? box.children : [])].filter((row) => {
    if (!ranges.has(row)) ranges.set(row, rangesIn(row, pattern));
    return ranges.get(row).length;
  });
  const place = found.indexOf(current);
  for (const [name, rows] of [["found", found], ["current", place < 0 ? [] : [current]]]) {
    const highlight = new Highlight();
    for (const range of rows.flatMap((row) => ranges.get(row))) highlight.add(range);
    CSS.highlights.set(name, highlight);
  }
  const which = place < 0 ? "" : `${number(place + 1)} of `;
  byId("log-found").textContent = pattern ? which + counted(found.length, "line") : "";
}

/** A match may run across colours, and so across nodes. */
function rangesIn(row, pattern) {
  const at = (offset) => {
    for (const child of row.childNodes) {
      const text = child.firstChild ?? child;
      if (offset <= text.length) return [text, offset];
      offset -= text.length;
    }
  };
  return Array.from(row.textContent.matchAll(pattern), ({ index, 0: { length } }) => {
    const [[startContainer, startOffset], [endContainer, endOffset]] = [at(index), at(index + length)];
    return new StaticRange({ startContainer, startOffset, endContainer, endOffset });
  });
}

function step(by) {
  const place = found.indexOf(current);
  current = found.at(place < 0 ? Math.min(by, 0) : (place + by) % found.length);
  if (current) box.scrollTop = current.offsetTop - box.clientHeight / 3;
  mark();
}

input.addEventListener("input", () => {
  [ranges, current] = [new WeakMap(), null];
  mark();
  step(1);
});
input.addEventListener("keydown", ({ key, shiftKey }) => key === "Enter" && step(shiftKey ? -1 : 1));
byId("log-next").addEventListener("click", () => step(1));
byId("log-previous").addEventListener("click", () => step(-1));
