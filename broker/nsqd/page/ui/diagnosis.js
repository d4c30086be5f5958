// Why a channel is behind, and what to do about it.

import { count, duration, rate } from "./format.js";

/** A channel whose oldest message is younger than this keeps up. */
const BEHIND_MS = 10_000;

/** @typedef {{ tone: Tone, label: string, advice: string }} Diagnosis */

/** @type {Record<Exclude<Wait, "processing">, [Tone, string, string]>} */
const BLOCKS = {
  partition: [
    "bad",
    "Partition unavailable",
    "A partition has no leader, or too few replicas in sync. Its messages wait until brokers are back.",
  ],
  unpause: ["warn", "Paused", "Nothing is delivered until the channel is resumed."],
  topic_unpause: ["warn", "Topic paused", "New messages are held back until the topic is resumed."],
  consumers: [
    "bad",
    "No consumers",
    "Messages wait, and nobody is connected to take them. Start a consumer, or delete the channel if it is abandoned.",
  ],
  ready: [
    "warn",
    "Consumers not ready",
    "Every consumer has asked for no messages (RDY 0). Clients do that to back off after failures, so look at their logs.",
  ],
  rate_limit: ["warn", "Rate limited", "The channel has a rate limit, which /channel/ratelimit lifts."],
};

/** @param {Channel} channel */
export const isBehind = ({ waits_for, oldest_age_ms }) =>
  waits_for !== null && (waits_for !== "processing" || (oldest_age_ms ?? 0) >= BEHIND_MS);

/** @param {Channel} channel @param {import("../data/trends.js").Trend} trend @returns {Diagnosis} */
export function diagnose(channel, trend) {
  /** @param {Tone} tone @param {string} label @param {string} advice */
  const say = (tone, label, advice) => ({ tone, label, advice });
  if (channel.waits_for && channel.waits_for !== "processing") return say(...BLOCKS[channel.waits_for]);
  if (channel.paused) return say(...BLOCKS.unpause);
  if (channel.skipped) return say("warn", "Skipping", "Messages are discarded as they come, until /channel/unskip.");
  if (!isBehind(channel)) {
    return channel.consumers
      ? say("good", "Keeping up", "Messages are finished as they come.")
      : say("plain", "Idle", "No message waits, and no consumer is connected.");
  }

  const [arriving, finished] = [trend.average("published"), trend.average("finished")];
  const failed = (trend.average("requeued") ?? 0) + (trend.average("timedOut") ?? 0);
  if (arriving === null || finished === null) return say("warn", "Behind", "Measuring how fast it moves.");
  if (failed > finished) {
    return say(
      "bad",
      "Deliveries failing",
      `Messages are requeued or time out at ${rate(failed)}, and are finished at ${rate(finished)}. Look at the consumers' logs.`,
    );
  }
  if (finished === 0) {
    return say(
      "bad",
      "Consumers stalled",
      `Consumers hold ${count(channel.in_flight_count)} and finish none. They may hang, or want other tags than the messages have.`,
    );
  }
  if (channel.depth === 0)
    return say("warn", "Slow message", "Nothing waits, but a consumer has held a message for a long time.");
  if (finished <= arriving) {
    return say(
      "warn",
      "Consumers too slow",
      `Messages come at ${rate(arriving)} and are finished at ${rate(finished)}. Add consumers, or raise their max-in-flight.`,
    );
  }
  return say(
    "info",
    "Catching up",
    `At this pace the backlog is gone in ${duration((1000 * channel.depth) / (finished - arriving))}.`,
  );
}
