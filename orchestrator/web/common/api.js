// Calls the API with the tab's token, and keeps asking while the page is being looked at.

const TOKEN = "muster-token";
/** A large or busy server gets this many times as long to rest as it took to answer. */
const REST = 10;
export const PAUSE = 2000;
export const PATIENCE = 30000;
export const SILENT = "Muster does not answer. What is shown may be out of date.";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** Empty parameters are left out. `options` are those of `fetch`. */
export async function call(path, parameters, options) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value || value === 0));
  const headers = { Authorization: `Bearer ${token.get()}`, ...options.headers };
  const response = await fetch(`${path}?${query}`, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new Error(SILENT);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const message = problem.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function getJson(path, parameters, signal) {
  const patient = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]);
  return (await call(path, parameters, { signal: patient })).json();
}

export const jobPath = ({ namespace, name }) => `api/v1/jobs/${namespace}/${name}`;

export function tell(notice, message) {
  if (notice.textContent !== message) notice.textContent = message;
  notice.hidden = !message;
}

/**
 * Runs `refresh(signal)` over and over, and shows its latest failure in `notice`.
 * `refresh` may return how long to pause, or Infinity once the answer can no longer change.
 */
export class Poll {
  #running = null;
  #question = "false";

  constructor(notice, refresh) {
    this.notice = notice;
    this.refresh = refresh;
  }

  /**
   * Starts afresh if `question` is not the last one, so that no answer to that is shown.
   * With none, it stops. `forget` runs in between.
   */
  follow(question, forget = () => {}) {
    const asked = JSON.stringify(question || false);
    if (asked === this.#question) return;
    this.#question = asked;
    this.#running?.abort();
    tell(this.notice, "");
    forget();
    if (question) this.#run((this.#running = new AbortController()).signal);
  }

  async #run(signal) {
    while (!signal.aborted) {
      const began = performance.now();
      let failure;
      const pause = await this.refresh(signal).catch((error) => ((failure = error), PAUSE));
      if (signal.aborted) return;
      if (failure?.status === 401) {
        dispatchEvent(new CustomEvent("refused", { detail: failure.message }));
        return;
      }
      tell(this.notice, failure?.message ?? "");
      if (pause === Infinity) return;
      const rest = Math.min(Math.max(REST * (performance.now() - began), PAUSE), PATIENCE);
      await new Promise((resolve) => setTimeout(resolve, pause ?? rest));
      await new Promise(requestAnimationFrame); // A hidden tab gets no frames.
    }
  }
}
