// Signs in, and keeps each panel in step with the address.

import { Poll, getJson, token } from "./api.js";
import { byId } from "./dom.js";
import { jobPoll, logPoll } from "./job.js";
import { jobsPoll } from "./jobs.js";
import { drawNodes, forgetNodes, nodesPoll } from "./nodes.js";
import { chosen, link } from "./place.js";
import { drawQueues, forgetQueues, queuesPoll } from "./queues.js";

const JOB_FILTERS = ["search", "namespace", "queue", "phase", "cursor"];
const TYPING = 200;

const sessionPoll = new Poll(byId("banner"), async (signal) => {
  const session = await getJson("web/session", {}, signal);
  byId("user").textContent = session.user;
  byId("workflows").hidden = !session.workflows;
  if (session.workflows) byId("workflows").href = session.workflows;
  if (!session.led) throw new Error("No replica is scheduling at the moment, so no job can start.");
});

/** The fields of the address that each running poll was started for. */
const asked = new Map();

function follow(poll, fields, wanted = true) {
  const question = JSON.stringify(fields.map(chosen));
  if (asked.get(poll) === question) return;
  asked.set(poll, question);
  if (wanted) poll.start();
  else poll.stop();
}

function show() {
  if (chosen("token")) {
    const given = chosen("token");
    history.replaceState(null, "", link({ token: "" }));
    return signIn(given);
  }
  const signedIn = Boolean(token.get());
  byId("sign-in").hidden = signedIn;
  byId("signed-in").hidden = byId("account").hidden = !signedIn;
  if (!signedIn) return byId("token").focus();

  for (const input of document.querySelectorAll("input[data-filter]")) {
    const value = chosen(input.dataset.filter);
    if (input.value.trim() !== value) input.value = value;
  }
  showDetail();
  for (const poll of [sessionPoll, queuesPoll, nodesPoll]) follow(poll, []);
  follow(jobsPoll, [...JOB_FILTERS, "job"]);
  for (const poll of [jobPoll, logPoll]) follow(poll, ["job"], Boolean(chosen("job")));
  drawQueues();
  drawNodes();
}

function showDetail() {
  const detail = byId("detail");
  const subject = chosen("job") || chosen("node");
  detail.hidden = !subject;
  byId("logs").hidden = !chosen("job");
  byId("close").href = link({ job: "", node: "" });
  document.title = subject ? `${subject} · Muster` : "Muster";
  if (detail.dataset.subject === subject) return;
  detail.dataset.subject = subject;
  clear(detail);
  detail.focus({ preventScroll: true });
}

function clear(root) {
  for (const view of root.querySelectorAll("[data-view]")) view.replaceChildren();
}

function signIn(given) {
  signOut("");
  if (!/^[!-~]+$/.test(given)) return signOut("That is not a token.");
  token.set(given);
  show();
}

function signOut(why) {
  token.forget();
  for (const poll of asked.keys()) poll.stop();
  asked.clear();
  forgetQueues();
  forgetNodes();
  clear(document);
  byId("token").value = "";
  byId("refusal").textContent = why;
  show();
}

for (const control of document.querySelectorAll("[data-filter]")) {
  let timer;
  control.addEventListener("input", () => {
    const { filter } = control.dataset;
    const change = { [filter]: control.value.trim() };
    if (JOB_FILTERS.includes(filter)) change.cursor = "";
    clearTimeout(timer);
    timer = setTimeout(() => location.replace(link(change)), control.type === "search" ? TYPING : 0);
  });
}
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
});
byId("sign-out").addEventListener("click", () => signOut(""));
addEventListener("refused", (event) => signOut(event.detail));
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !byId("detail").hidden) byId("close").click();
});
show();
