// One channel: how it is doing and why, its consumers, and what can be done to it.

import { Refusal, get } from "../data/api.js";
import { channelTrend } from "../data/trends.js";
import { emptyButton, pauseButton, seekButton } from "../ui/actions.js";
import { address } from "../ui/address.js";
import { diagnose } from "../ui/diagnosis.js";
import { h } from "../ui/dom.js";
import { flow } from "../ui/flow.js";
import { count, counted, duration } from "../ui/format.js";
import { live } from "../ui/live.js";
import { card, emptyState, faint, heading, linkButton, notice, topicLink } from "../ui/parts.js";
import { pageOf, pager, table } from "../ui/table.js";
import { loadTopic } from "./topic.js";

const PAGE_SIZE = 50;

/** @type {View} */
export function channelView(query, signal) {
  return live(signal, async () => {
    const { topic, time } = await loadTopic(query.topic);
    const channel = topic.channels.find(({ name }) => name === query.channel);
    if (!channel) throw new Refusal(404, "CHANNEL_NOT_FOUND");
    const subject = { topic: topic.name, channel: channel.name };
    const { consumers, total } = await get("cluster/consumers", { ...subject, ...pageOf(query, PAGE_SIZE) });

    const trend = channelTrend(channel, time, topic.uncounted);
    const { tone, label, advice } = diagnose(channel, trend);
    const { message_count: published, depth, oldest_age_ms: age } = channel;
    const actions = [
      !channel.name.endsWith("#ephemeral") &&
        linkButton("mail", "Messages", address("messages", { ...subject, from: "oldest" })),
      seekButton(subject),
      pauseButton(subject, channel.paused),
      emptyButton(subject, depth + channel.in_flight_count + channel.deferred_count),
    ];
    const connected = total
      ? [consumerTable(consumers, time), pager("channel", query, total, PAGE_SIZE)]
      : emptyState("plug", "No consumers", "Any NSQ client can subscribe, through any broker.");
    return [
      heading(channel.name, h("span", {}, "A channel of ", topicLink(topic.name), ". ", losses(channel)), actions),
      notice(tone, label, advice),
      flow(trend, { published, depth, age, channels: [channel] }),
      card("Consumers", connected),
    ];
  });
}

/** @param {Channel} channel */
function losses({ dead_letter_topic: topic, max_attempts, dead_letter_count, dropped_count }) {
  return [
    topic && [
      `After ${counted(max_attempts ?? 0, "attempt")} a message goes to `,
      h("a", { href: address("dead-letters", { topic }) }, topic),
      `: ${count(dead_letter_count)} so far. `,
    ],
    dropped_count > 0 && `The backlog limit has dropped ${count(dropped_count)}.`,
  ];
}

/** @param {Consumer[]} consumers @param {number} time */
function consumerTable(consumers, time) {
  /** @param {Consumer} consumer */
  const client = ({ client_id, hostname, user_agent }) =>
    h(
      "div",
      { class: "client" },
      h("bdi", { class: "name" }, client_id || hostname || "Unnamed"),
      h("bdi", { class: "faint" }, user_agent),
    );
  return table(consumers, (it) => `${it.broker}/${it.remote_address}`, [
    ["Client", "", client],
    ["From", "wide", (it) => [it.remote_address, faint(` via ${it.broker}`)]],
    ["Ready", "number", (it) => count(it.ready_count)],
    ["In flight", "number", (it) => count(it.in_flight_count)],
    ["Finished", "number wide", (it) => count(it.finish_count)],
    ["Requeued", "number wide", (it) => count(it.requeue_count)],
    ["Connected for", "number wide", (it) => duration(Math.max(time - 1000 * it.connected_at, 0))],
  ]);
}
