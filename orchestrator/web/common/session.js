// Who is signed in, what they may see, and whether Muster is at work.

import { Poll, getJson } from "./api.js";
import { byId } from "./dom.js";

/** Null until the server has answered. A `session` event follows each change. */
export let session = null;

const poll = new Poll(byId("banner"), async (signal) => {
  const known = JSON.stringify(session);
  session = await getJson("web/session", {}, signal);
  if (JSON.stringify(session) !== known) dispatchEvent(new Event("session"));
  if (!session.led) throw new Error("No replica is scheduling at the moment, so no job can start.");
});

export function showSession(signedIn) {
  poll.follow(signedIn, () => (session = null));
  byId("user").textContent = session?.user ?? "";
  byId("workflows").hidden = !session?.workflows;
  if (session?.workflows) byId("workflows").href = session.workflows;
}
