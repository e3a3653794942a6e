// Turns a terminal's colour codes into styles, and drops its other controls.

import { el } from "../common/dom.js";
import Anser from "../vendor/anser.js";

/** Titles and links, sequences that do not end in `m`, short escapes, and lone control characters. */
const CONTROLS =
  /\x1b\][^\x07\x1b]*|\x1b\[(?![\d;]*m)[0-?]*[ -/]*[@-~]?|\x1b(?!\[)[ -/]*[0-~]?|[\0-\x08\x0b-\x1a\x1c-\x1f\x7f]/g;
/** Changes nothing. Anser applies an earlier line's colour only after a code. */
const PRIMARY_FONT = "\x1b[10m";

export const plain = (text) => Anser.ansiToText(text.replace(CONTROLS, ""));

/** For one container, since a colour lasts from line to line. */
export function painter() {
  const anser = new Anser();
  return (text) => {
    const parts = anser.ansiToJson(PRIMARY_FONT + text.replace(CONTROLS, ""), { remove_empty: true });
    return parts.map(({ content, fg, bg, decorations }) => {
      const classes = [fg && "fg", bg && "bg", ...decorations].filter(Boolean);
      const colours = { "--fg": fg && `rgb(${fg})`, "--bg": bg && `rgb(${bg})` };
      return classes.length ? el(`span.${classes.join(".")}`, colours, content) : content;
    });
  };
}
