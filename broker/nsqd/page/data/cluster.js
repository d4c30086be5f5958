// The cluster's overview. It is followed on every view, for the health light and the charts.

import { get } from "./api.js";
import { poll } from "./poll.js";
import { clusterTrend } from "./trends.js";

/** @typedef {{ overview: Overview, trend: import("./trends.js").Trend }} Reading */

/** @type {{ reading?: Reading, error?: unknown }} */
export const cluster = {};
const updates = new EventTarget();

export function watchCluster() {
  poll(async () => {
    try {
      const overview = await get("cluster/overview");
      cluster.reading = { overview, trend: clusterTrend(overview) };
      cluster.error = undefined;
    } catch (error) {
      cluster.error = error;
    }
    updates.dispatchEvent(new Event("update"));
  }, new AbortController().signal);
}

/** Calls `listener` now, and after each reading. @param {() => void} listener @param {AbortSignal} [signal] */
export function onCluster(listener, signal) {
  updates.addEventListener("update", listener, { signal });
  listener();
}
