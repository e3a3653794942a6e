// Reads a job's log as it grows, and goes on after a break with no line lost or repeated.

import { PATIENCE, SILENT, call } from "../common/api.js";

/** The server ends each piece with a newline or a carriage return, and names its source. */
const PIECE = /(?:\[([^\]\s]+)\] )?([^\r\n]*)(\r\n|\n|\r)/g;

export class LogStream {
  ended = false;
  #progress = { positions: {} };

  constructor(path, query) {
    this.path = path;
    this.query = { ...query, follow: true, prefix: true };
  }

  /** Yields the lines of each frame, and none as a sign of life. It may be left and called again. */
  async *read(signal) {
    const stop = new AbortController();
    let silence = setTimeout(() => stop.abort(), PATIENCE);
    try {
      const response = await call(this.path, this.query, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(this.#progress),
        signal: AbortSignal.any([signal, stop.signal]),
      });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = ""; !this.ended; ) {
        const { value } = await reader.read().catch(() => ({}));
        if (value === undefined || signal.aborted) throw new Error(SILENT);
        clearTimeout(silence);
        silence = setTimeout(() => stop.abort(), PATIENCE);
        const frames = (unread + value).split("\n");
        unread = frames.pop();
        yield frames.flatMap((frame) => this.#take(JSON.parse(frame)));
      }
    } finally {
      clearTimeout(silence);
      stop.abort();
    }
  }

  #take({ text = "", attempt, uid, positions, end = false }) {
    this.query.tail = null; // From now on the positions say where to start.
    this.ended = end;
    this.#progress.uid ??= uid;
    Object.assign(this.#progress.positions, positions);
    return Array.from(text.matchAll(PIECE), ([, source = "", text, ending]) => ({
      source, text, attempt, open: ending === "\r",
    }));
  }
}
