// The filters and the selection live in the address's fragment, so any view can be linked to.

const fields = () => new URLSearchParams(location.hash.slice(1));

export const chosen = (name) => fields().get(name) ?? "";

/** The present address with some fields changed. An empty value removes its field. */
export function link(changes) {
  const changed = fields();
  for (const [name, value] of Object.entries(changes)) {
    if (value) changed.set(name, value);
    else changed.delete(name);
  }
  return `#${changed.toString().replaceAll("%2F", "/")}`;
}

export const jobLink = (job) => link({ job, node: "" });
export const nodeLink = (node) => link({ node, job: "" });
