// Calls the API with the tab's token, and keeps asking while the page is being looked at.

const TOKEN = "muster-token";
const PAUSE = 2000;
const PATIENCE = 30000;
/** A large or busy server gets this many times as long to rest as it took to answer. */
const REST = 10;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

export async function get(path, parameters, signal) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await fetch(`${path}?${query}`, {
    headers: { Authorization: `Bearer ${token.get()}` },
    cache: "no-store",
    signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]),
  }).catch(() => {
    throw new Error("Muster does not answer. What is shown may be out of date.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const message = problem.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const getJson = async (...request) => (await get(...request)).json();

/** Runs `refresh(signal)` over and over, and shows its latest failure in `notice`. */
export class Poll {
  #running = null;

  constructor(notice, refresh) {
    this.notice = notice;
    this.refresh = refresh;
  }

  /** Starts afresh: an answer to an earlier question is never shown. */
  async start() {
    this.stop();
    const { signal } = (this.#running = new AbortController());
    while (!signal.aborted) {
      const began = performance.now();
      const failure = await this.refresh(signal).then(() => null, (error) => error);
      if (signal.aborted) return;
      if (failure?.status === 401) {
        dispatchEvent(new CustomEvent("refused", { detail: failure.message }));
        return;
      }
      this.#tell(failure?.message ?? "");
      const rest = failure ? 0 : Math.min(REST * (performance.now() - began), PATIENCE);
      await new Promise((resolve) => setTimeout(resolve, Math.max(PAUSE, rest)));
      await new Promise(requestAnimationFrame); // A hidden tab gets no frames.
    }
  }

  stop() {
    this.#running?.abort();
    this.#tell("");
  }

  #tell(message) {
    if (this.notice.textContent !== message) this.notice.textContent = message;
    this.notice.hidden = !message;
  }
}
