// Numbers, amounts and times, for people.

const SUFFIXES = { "": 1, m: 1e-3, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40, Pi: 2 ** 50, Ei: 2 ** 60 };
const NAMES = new Map([
  ["cpu", "CPU"], ["memory", "Memory"], ["nvidia.com/gpu", "GPU"], ["ephemeral-storage", "Disk"], ["pods", "Pods"],
]);
const NUMBER = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const number = (value) => (value < 100 ? NUMBER : WHOLE).format(value);
export const percent = (fraction) => `${Math.round(fraction * 100)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const resourceName = (resource) => NAMES.get(resource) ?? resource;

/** Reads the quantities that the API writes: digits, then `m` or a binary suffix. */
export function amount(quantity = "0") {
  const [, digits, suffix] = /^(-?\d*)(.*)$/.exec(quantity);
  return Number(digits) * (SUFFIXES[suffix] ?? 1);
}

/** Such as `1.5 / 8 Gi`. */
export function ratio(resource, used, whole) {
  const bytes = /memory|storage|hugepages/.test(resource);
  const units = bytes ? ["Pi", "Ti", "Gi", "Mi", "Ki"] : [];
  const unit = units.find((each) => Math.max(used, whole ?? 0) >= SUFFIXES[each]) ?? "";
  const parts = [used, whole].filter((value) => value !== undefined);
  return `${parts.map((value) => number(value / SUFFIXES[unit])).join(" / ")} ${unit}`.trim();
}

/** CPU and memory first. */
export function inOrder(resources) {
  const rank = (resource) => ["memory", "cpu"].indexOf(resource);
  return [...new Set(resources)].sort((a, b) => rank(b) - rank(a) || a.localeCompare(b));
}

export function duration(milliseconds) {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["m", 60]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)}${unit}`;
  }
  return `${seconds}s`;
}

/** In the reader's time zone, with the date unless it is today's. */
export function clock(timestamp) {
  const time = new Date(timestamp);
  const today = time.toDateString() === new Date().toDateString();
  const date = today ? {} : { dateStyle: "medium" };
  return time.toLocaleString(undefined, { ...date, timeStyle: "medium", hourCycle: "h23" });
}

export const between = (start, end) => start && end && duration(new Date(end) - new Date(start));

/** Such as `CPU 4, Memory 8 Gi`. */
export function resources(quantities = {}) {
  const part = (name) => `${resourceName(name)} ${ratio(name, amount(quantities[name]))}`;
  return inOrder(Object.keys(quantities)).filter((name) => name !== "pods").map(part).join(", ");
}
