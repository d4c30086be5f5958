import { channelTrend } from "../data/trends.js";
import { diagnose } from "./diagnosis.js";
import { count, duration, rate } from "./format.js";
import { badge, channelLink } from "./parts.js";
import { table } from "./table.js";

/**
 * @param {Channel[]} channels
 * @param {{ time: number, uncounted: number, withTopic: boolean }} context
 */
export function channelTable(channels, { time, uncounted, withTopic }) {
  const rows = channels.map((channel) => {
    const trend = channelTrend(channel, time, uncounted);
    return { ...channel, trend, diagnosis: diagnose(channel, trend) };
  });
  return table(rows, (it) => `${it.topic}/${it.name}`, [
    ["Channel", "", (it) => channelLink(it.topic, it.name, withTopic ? undefined : it.name)],
    ["State", "", (it) => badge(it.diagnosis.tone, it.diagnosis.label)],
    ["Waiting", "number", (it) => count(it.depth)],
    ["Oldest", "number wide", (it) => duration(it.oldest_age_ms)],
    ["In flight", "number wide", (it) => count(it.in_flight_count)],
    ["Finished", "number wide", (it) => rate(it.trend.rate("finished"))],
    ["Requeued", "number wide", (it) => rate(it.trend.rate("requeued"))],
    ["Consumers", "number wide", (it) => count(it.consumers)],
  ]);
}
