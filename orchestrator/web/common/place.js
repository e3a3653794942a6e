// The filters and the selection live in the address's fragment, so any view can be linked to.

const OF_A_JOB = ["job", "uid", "attempt", "pod", "container", "index", "rank", "elements", "sort", "from"];
const UNSELECTED = Object.fromEntries([...OF_A_JOB, "node"].map((name) => [name, ""]));

const fields = () => new URLSearchParams(location.hash.slice(1));

export const chosen = (name) => fields().get(name) ?? "";
export const choices = (...names) => Object.fromEntries(names.map((name) => [name, chosen(name)]));

/** The present address with some fields changed. An empty value removes its field. */
export function link(changes) {
  const changed = fields();
  for (const [name, value] of Object.entries(changes)) {
    if (value || value === 0) changed.set(name, value);
    else changed.delete(name);
  }
  return `#${changed.toString().replaceAll("%2F", "/")}`;
}

export const closingLink = (changes) => link({ ...UNSELECTED, ...changes });
export const jobLink = (job, uid) => closingLink({ job, uid });
/** A cursor from the history would mean another page in the list of jobs. */
export const overviewLink = (changes) => closingLink({ ...(chosen("view") && { view: "", cursor: "" }), ...changes });
export const nodeLink = (node) => overviewLink({ node });

/**
 * Unlike a plain link, this never scrolls, and `#` would go to the top.
 * Keystrokes in the field that `typing` names make one step for the Back button.
 */
export function go(href, typing = null) {
  if (href === (location.hash || "#")) return;
  history[typing && history.state === typing ? "replaceState" : "pushState"](typing, "", href);
  dispatchEvent(new Event("hashchange"));
}
