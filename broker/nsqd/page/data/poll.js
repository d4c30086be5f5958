// Asking again and again, without weighing on a cluster that is slow to answer.

import { tokenEvents } from "./api.js";

const INTERVAL_MS = 2000;
/** The pause is at least this many times as long as the answer took. */
const REST_FACTOR = 4;
const LONGEST_PAUSE_MS = 10_000;

const changes = new EventTarget();

/** Has everything on the page ask again at once. */
export const refresh = () => changes.dispatchEvent(new Event("change"));

tokenEvents.addEventListener("change", refresh);
document.addEventListener("visibilitychange", refresh);

/**
 * Runs `step` until `signal` ends, and not while the tab is hidden. Steps never overlap.
 * @param {() => Promise<unknown>} step @param {AbortSignal} signal
 * @param {boolean} repeats Without it, only `refresh` brings another step.
 */
export async function poll(step, signal, repeats = true) {
  while (!signal.aborted) {
    const { promise: due, resolve } = Promise.withResolvers();
    const round = new AbortController();
    changes.addEventListener("change", resolve, { signal: round.signal });
    signal.addEventListener("abort", resolve, { signal: round.signal });
    if (!document.hidden) {
      const started = performance.now();
      await step();
      const rest = Math.min(REST_FACTOR * (performance.now() - started), LONGEST_PAUSE_MS);
      if (repeats) setTimeout(resolve, Math.max(INTERVAL_MS, rest));
    }
    await due;
    round.abort();
  }
}
