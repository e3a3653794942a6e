// Signs in, and keeps each view in step with the address.

import { showHistory } from "./archive/history.js";
import { showUsage } from "./archive/usage.js";
import { token } from "./common/api.js";
import { byId, clear, setOptions } from "./common/dom.js";
import { chosen, closingLink, go, link } from "./common/place.js";
import { session, showSession } from "./common/session.js";
import { showJob } from "./job/job.js";
import { showJobs } from "./overview/jobs.js";
import { showNodes } from "./overview/nodes.js";
import { showQueues } from "./overview/queues.js";

const TYPING = 200;
const VIEWS = {
  overview: (shown) => [showNodes, showQueues, showJobs].forEach((each) => each(shown)),
  history: showHistory,
  usage: showUsage,
  job: showJob,
};

/** Where the reader was in each view that they have left. */
const left = new Map();
let current = null;

function show() {
  if (chosen("token")) {
    const given = chosen("token");
    history.replaceState(null, "", link({ token: "" }));
    return signIn(given);
  }
  const signedIn = Boolean(token.get());
  const tab = ["history", "usage"].find((name) => name === chosen("view")) ?? "overview";
  const view = !signedIn ? "sign-in" : chosen("job") ? "job" : tab;
  const subject = chosen("job") || chosen("node");
  document.title = subject ? `${subject} · Muster` : "Muster";
  byId("account").hidden = byId("tabs").hidden = !signedIn;
  for (const each of byId("tabs").children) {
    each.href = closingLink({ view: each.dataset.tab, phase: "", cursor: "" });
    each.ariaCurrent = String((each.dataset.tab || "overview") === tab);
  }
  for (const close of document.querySelectorAll(".close")) close.href = closingLink();
  showSession(signedIn);
  showFilters();
  for (const [name, showView] of Object.entries(VIEWS)) showView(name === view);
  enter(view, subject);
}

function showFilters() {
  const namespaces = (session?.namespaces ?? []).map((name) => [name, name]);
  for (const control of document.querySelectorAll("[data-filter]")) {
    const value = chosen(control.dataset.filter);
    if (control.dataset.filter === "namespace") setOptions(control, "All namespaces", namespaces, value);
    else if (!control.pending && control.value.trim() !== value) control.value = value;
  }
}

/** A list that was left for a job or a node comes back with its scroll position and focus. */
function enter(view, subject) {
  if (current?.view === view && current.subject === subject) return;
  if (current && current.view !== "job") {
    const focused = document.activeElement;
    const focus = focused.closest("main") && !focused.closest("#node") ? focused : left.get(current.view)?.focus;
    left.set(current.view, { top: scrollY, focus, offset: focus?.getBoundingClientRect().top });
  }
  current = { view, subject };
  for (const name of ["sign-in", ...Object.keys(VIEWS)]) byId(name).hidden = name !== view;
  byId("node").hidden = !(view === "overview" && subject);
  const { top = 0, focus, offset } = left.get(view) ?? {};
  const target = view === "sign-in" ? byId("token") : subject ? byId(view === "job" ? "job" : "node") : focus;
  target?.focus({ preventScroll: true });
  scrollTo(0, top);
  // What stands above the row may have grown or shrunk meanwhile.
  if (focus?.checkVisibility()) scrollBy(0, focus.getBoundingClientRect().top - offset);
}

function signIn(given) {
  signOut("");
  if (!/^[!-~]+$/.test(given)) return signOut("That is not a token.");
  token.set(given);
  show();
}

function signOut(why) {
  token.forget();
  byId("token").value = "";
  byId("refusal").textContent = why;
  show();
  clear(document);
  left.clear();
}

for (const control of document.querySelectorAll("[data-filter]")) {
  const { filter, resets = "" } = control.dataset;
  const typed = control.matches("input");
  const apply = () => {
    control.pending = null;
    const reset = resets.split(" ").map((name) => [name, ""]);
    go(link({ ...Object.fromEntries(reset), [filter]: control.value.trim() }), typed ? filter : null);
  };
  control.addEventListener("input", () => {
    clearTimeout(control.pending);
    if (typed) control.pending = setTimeout(apply, TYPING);
    else apply();
  });
}
addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const row = getSelection().isCollapsed && !event.target.closest("a") && event.target.closest("tbody tr");
  const anchor = row ? row.querySelector("a") : event.target.closest("a");
  if (!anchor?.getAttribute("href")?.startsWith("#")) return;
  event.preventDefault();
  anchor.focus({ preventScroll: true });
  go(anchor.getAttribute("href"));
});
addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" && current.subject && !target.matches("input")) go(closingLink());
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
});
byId("sign-out").addEventListener("click", () => signOut(""));
addEventListener("refused", (event) => signOut(event.detail));
addEventListener("hashchange", show);
addEventListener("session", show);
// Whatever sticks to the top of the window stands below the banner.
new ResizeObserver(([{ target }]) => {
  document.body.style.setProperty("--banner", `${target.offsetHeight}px`);
}).observe(byId("banner"));
history.scrollRestoration = "manual";
show();
