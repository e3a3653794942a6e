// The log viewer: joins the chooser, the stream, the screen and the search, and copies and saves.

import { PAUSE, Poll, call, jobPath, tell } from "../common/api.js";
import { byId, el } from "../common/dom.js";
import { counted } from "../common/format.js";
import { shortName, showChooser } from "./chooser.js";
import { plain } from "./colours.js";
import { MOST_LINES, Screen } from "./screen.js";
import { mark, sought } from "./search.js";
import { LogStream } from "./stream.js";

/** What is fetched at first is shared out among the pods. */
const FIRST_LINES = 5 * MOST_LINES;
const TYPING = 300;

const box = byId("log-text");
let job = null;
let choice = null;
/** What is being read: the `stream`, its `screen`, its `tail` or `pattern`, and `counts` of lines by source. */
let reading = null;

const poll = new Poll(byId("log-problem"), async (signal) => {
  const { stream, screen, pattern, counts } = reading;
  if (screen.full) return PAUSE;
  for await (const lines of stream.read(signal)) {
    tell(poll.notice, "");
    for (const { source, open } of lines) counts.set(source, (counts.get(source) ?? 0) + !open);
    screen.add(pattern ? lines.filter(({ text }) => plain(text).search(pattern) >= 0) : lines);
    drawState();
    // A browser has six connections to a server, for all its tabs.
    if (!stream.ended && (document.hidden || screen.full)) return 0;
  }
  return Infinity;
});

export function showLog(status, spec) {
  [job, choice] = [status, showChooser(status, spec)];
  if (!job) byId("log-search").value = "";
  follow();
}

function follow() {
  const pattern = byId("log-whole").checked && sought();
  poll.follow(job && [job.uid, choice, String(pattern || "")], () => {
    reading?.screen.close();
    reading = job && begin(pattern);
    mark();
    drawState();
  });
}

function begin(pattern) {
  const pods = choice.pod || choice.index || choice.rank ? 1 : job.pods.total;
  const tail = pattern ? null : Math.min(Math.ceil(FIRST_LINES / pods), MOST_LINES);
  const label = (source) => source && (pods === 1 ? source.split("/")[1] : shortName(source));
  return {
    stream: new LogStream(`${jobPath(job)}/logs`, { ...choice, uid: job.uid, tail }),
    screen: new Screen(box, label, () => (mark(), drawState())),
    counts: new Map(),
    tail,
    pattern,
  };
}

function drawState() {
  if (!reading) return;
  const { stream, screen, counts, tail, pattern } = reading;
  const rest = "Download the log for the rest, or search the whole of it.";
  const cut = tail && [...counts.values()].some((count) => count >= tail);
  const began = cut ? `This began with the last ${counted(tail, "line")} of each pod. ${rest}` : "";
  tell(byId("log-note"), screen.trimmed ? `Earlier lines are left out. ${rest}` : began);
  box.dataset.empty = !stream.ended ? "Nothing yet." : pattern ? "No line matches." : "There is no output.";
  byId("log-end").hidden = screen.following;
}

/** Shows on the button how its work goes. */
function onClick(button, done, work) {
  const name = button.textContent;
  button.addEventListener("click", async () => {
    button.disabled = true;
    tell(byId("outcome"), "");
    await work().then(
      () => (button.textContent = done),
      (error) => tell(byId("outcome"), `${name}: ${error.message}`),
    );
    setTimeout(() => Object.assign(button, { textContent: name, disabled: false }), PAUSE);
  });
}

onClick(byId("log-copy"), "Copied", () =>
  navigator.clipboard.writeText(Array.from(box.children, (row) => `${row.textContent}\n`).join("")),
);
byId("log-copy").hidden = !navigator.clipboard; // There is none without TLS, except on loopback.

onClick(byId("log-download"), "Saved", async () => {
  const download = `${[job.name, ...Object.values(choice).filter(Boolean)].join("_")}.log`;
  const response = await call(`${jobPath(job)}/logs`, { ...choice, uid: job.uid }, {});
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download }).click();
  URL.revokeObjectURL(href);
});

let typing;
byId("log-search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(follow, TYPING);
});
byId("log-whole").addEventListener("input", follow);
byId("log-end").addEventListener("click", () => (box.scrollTop = box.scrollHeight));
box.addEventListener("scroll", drawState);
