// The headline figures and the two charts that the cluster, a topic and a channel all have.

import { chart } from "./charts.js";
import { h } from "./dom.js";
import { count, duration, rate, short } from "./format.js";
import { card } from "./parts.js";

/** @param {string} label @param {string} value @param {string} note */
const tile = (label, value, note) =>
  h("div", { class: "tile" }, h("dt", {}, label), h("dd", {}, value), h("dd", { class: "note" }, note));

/**
 * @param {import("../data/trends.js").Trend} trend
 * @param {{ published: number, depth: number, age: number | null, channels: Figures[] }} now
 */
export function flow(trend, { published, depth, age, channels }) {
  /** @param {"finished_count" | "in_flight_count" | "deferred_count"} name */
  const sum = (name) => short(channels.reduce((total, channel) => total + channel[name], 0));
  const tiles = h(
    "dl",
    { class: "tiles" },
    tile("Published", rate(trend.rate("published")), `${short(published)} in all`),
    tile("Finished", rate(trend.rate("finished")), `${sum("finished_count")} in all`),
    tile("Waiting", count(depth), `${sum("in_flight_count")} in flight, ${sum("deferred_count")} deferred`),
    tile("Oldest message", duration(age), age === null ? "none waits in a channel" : "waiting or in flight"),
  );
  const rates = chart(
    [
      { label: "Published", tone: "info", points: trend.rates("published") },
      { label: "Finished", tone: "good", points: trend.rates("finished") },
      { label: "Requeued", tone: "warn", points: trend.rates("requeued") },
      { label: "Timed out", tone: "bad", points: trend.rates("timedOut") },
    ],
    short,
  );
  const backlog = chart(
    [
      { label: "Waiting", tone: "info", points: trend.levels("depth") },
      { label: "In flight", tone: "good", points: trend.levels("inFlight") },
    ],
    short,
  );
  return [tiles, h("div", { class: "pair" }, card("Messages a second", rates), card("Backlog", backlog))];
}
