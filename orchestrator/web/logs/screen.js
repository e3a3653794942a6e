// The lines on show. It follows the end until the reader scrolls up, and then nothing moves.

import { el } from "../common/dom.js";
import { painter } from "./colours.js";

export const MOST_LINES = 10000;
/** A longer line counts as several. */
const WIDTH = 200;
const DRAW_AFTER = 100;
const [FIRST_HUE, GOLDEN_ANGLE] = [255, 137];

const weightOf = ({ text }) => 1 + Math.floor(text.length / WIDTH);

export class Screen {
  /** Whether lines have been dropped from the start. */
  trimmed = false;
  #box;
  #label;
  #drawn;
  /** Oldest first. Each has `row` once it is drawn, and `stale` once its text has changed. */
  #lines = [];
  #weight = 0;
  /** By source, the line that a carriage return left to be written over. */
  #open = new Map();
  #painters = new Map();
  #attempt;
  #following = true;
  #top = 0;
  #timer = null;

  /** `label(source)` is what to write before a line. `drawn` is called after each change. */
  constructor(box, label, drawn) {
    [this.#box, this.#label, this.#drawn] = [box, label, drawn];
  }

  get following() {
    const { scrollTop, clientHeight, scrollHeight } = this.#box;
    if (scrollTop + clientHeight >= scrollHeight - 4) [this.#following, this.#top] = [true, scrollTop];
    else if (scrollTop < this.#top) this.#following = false;
    return this.#following;
  }

  /** More lines would push out those that are being read. */
  get full() {
    return this.#weight > 2 * MOST_LINES && this.#still();
  }

  add(lines) {
    for (const line of lines) {
      if (line.attempt && line.attempt !== this.#attempt) {
        this.#attempt = line.attempt;
        this.#open.clear();
        this.#push({ heading: true, text: `Attempt ${line.attempt}` });
      }
      const written = this.#overwrite(line) ?? this.#push(line);
      if (line.open) this.#open.set(line.source, written);
      else this.#open.delete(line.source);
    }
    if (lines.length) this.#timer ??= setTimeout(() => this.#draw(), DRAW_AFTER);
  }

  close() {
    clearTimeout(this.#timer);
    this.#box.replaceChildren();
  }

  #push(line) {
    this.#lines.push(line);
    this.#weight += weightOf(line);
    return line;
  }

  #overwrite({ source, text }) {
    const old = this.#open.get(source);
    if (!old || !text) return old;
    this.#weight += weightOf({ text }) - weightOf(old);
    return Object.assign(old, { text, stale: true });
  }

  #still() {
    const selection = getSelection();
    return !this.following || (!selection.isCollapsed && this.#box.contains(selection.anchorNode));
  }

  #draw() {
    this.#timer = null;
    const still = this.#still();
    if (!still) {
      this.#lowerProgressBars();
      this.#trim();
    }
    const added = new DocumentFragment();
    for (const line of this.#lines) {
      if (line.row && !line.stale) continue;
      const row = this.#row(line);
      if (line.row) line.row.replaceWith(row);
      else added.append(row);
      Object.assign(line, { row, stale: false });
    }
    this.#box.append(added);
    if (!still) {
      this.#box.scrollTop = this.#box.scrollHeight;
      this.#top = this.#box.scrollTop;
    }
    this.#drawn();
  }

  /** Other pods' lines would push a bar that still moves out of sight. */
  #lowerProgressBars() {
    const bars = [...this.#open.values()];
    const buried = new Set(bars.filter((line) => line.stale && !this.#lines.includes(line, -bars.length)));
    if (!buried.size) return;
    for (const line of buried) {
      line.row?.remove();
      line.row = null;
    }
    this.#lines = [...this.#lines.filter((line) => !buried.has(line)), ...buried];
  }

  #trim() {
    let count = 0;
    for (; this.#weight > MOST_LINES; count++) {
      const line = this.#lines[count];
      this.#weight -= weightOf(line);
      line.row?.remove();
      if (this.#open.get(line.source) === line) this.#open.delete(line.source);
    }
    this.#lines.splice(0, count);
    this.trimmed ||= count > 0;
  }

  #row({ heading, source, text }) {
    if (heading) return el("div.attempt", text);
    if (!this.#painters.has(source)) {
      this.#painters.set(source, { paint: painter(), hue: FIRST_HUE + GOLDEN_ANGLE * this.#painters.size });
    }
    const { paint, hue } = this.#painters.get(source);
    const label = this.#label(source);
    return el("div", label && el("span.source", { "--hue": hue }, `${label} `), paint(text));
  }
}
