// Which figures of the cluster, of a topic and of a channel are remembered.

import { History } from "./history.js";

/** @typedef {"published" | "finished" | "requeued" | "timedOut" | "depth" | "inFlight" | "age"} Figure */
/** @typedef {import("./history.js").Trend<Figure>} Trend */

/** @type {History<Figure>} */
const history = new History();

/** @param {Figures[]} channels @param {number} published */
function values(channels, published) {
  /** @param {(figures: Figures) => number} figure */
  const sum = (figure) => channels.reduce((total, channel) => total + figure(channel), 0);
  return {
    published,
    finished: sum((it) => it.finished_count),
    requeued: sum((it) => it.requeue_count),
    timedOut: sum((it) => it.timeout_count),
    depth: sum((it) => it.depth),
    inFlight: sum((it) => it.in_flight_count),
    age: Math.max(0, ...channels.map((it) => it.oldest_age_ms ?? 0)),
  };
}

/** @param {Overview} overview */
export function clusterTrend({ time_ms: time, partitions, totals, published_count }) {
  return history.record("", { time, uncounted: partitions.uncounted, values: values([totals], published_count) });
}

/** @param {Topic} topic @param {number} time */
export function topicTrend({ name, uncounted, channels, message_count, depth }, time) {
  return history.record(name, { time, uncounted, values: { ...values(channels, message_count), depth } });
}

/** @param {Channel} channel @param {number} time @param {number} uncounted */
export function channelTrend(channel, time, uncounted) {
  const sample = { time, uncounted, values: values([channel], channel.message_count) };
  return history.record(`${channel.topic}/${channel.name}`, sample);
}
