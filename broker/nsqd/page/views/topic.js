// One topic: its flow, its channels and its partitions.

import { Refusal, get } from "../data/api.js";
import { topicTrend } from "../data/trends.js";
import { emptyButton, pauseButton, traceButton } from "../ui/actions.js";
import { address } from "../ui/address.js";
import { channelTable } from "../ui/channel-table.js";
import { h } from "../ui/dom.js";
import { flow } from "../ui/flow.js";
import { bytes, count, counted } from "../ui/format.js";
import { live } from "../ui/live.js";
import { partitionMap } from "../ui/partition-map.js";
import { badge, card, emptyState, heading, linkButton, notice } from "../ui/parts.js";
import { pageOf, pager } from "../ui/table.js";

const CHANNELS_SHOWN = 50;
const PARTITIONS_SHOWN = 12;

/** @param {string | undefined} name */
export async function loadTopic(name) {
  const answer = name ? await get("cluster/topics", { topic: name }) : null;
  if (!answer?.topics.length) throw new Refusal(404, "TOPIC_NOT_FOUND");
  return { topic: answer.topics[0], time: answer.time_ms };
}

/** @type {View} */
export function topicView(query, signal) {
  return live(signal, async () => {
    const { topic, time } = await loadTopic(query.topic);
    const map = await get("cluster/partitions", { topic: topic.name, limit: PARTITIONS_SHOWN });
    const { name, message_count: published, depth, oldest_age_ms: age, channels } = topic;
    const all =
      map.total > PARTITIONS_SHOWN && h("a", { href: address("map", { topic: name }) }, `All ${count(map.total)}`);
    return [
      heading(name, settings(topic), actions(topic)),
      warning(topic),
      flow(topicTrend(topic, time), { published, depth, age, channels }),
      card("Channels", channelList(topic, time, query)),
      card("Partitions", partitionMap(map, false), all),
    ];
  });
}

/** @param {Topic} topic */
function settings(topic) {
  return [
    counted(topic.partitions, "partition"),
    `${counted(topic.replication_factor, "replica")}, at least ${topic.min_in_sync} in sync`,
    topic.durability,
    topic.ordered && "Ordered",
    `Kept ${topic.retention.replace(/(\d)([a-z])/g, "$1 $2")}`,
    bytes(topic.log_bytes),
    topic.owner && `NsqTopic ${topic.owner}`,
  ].map((text) => text && badge("plain", text));
}

/** @param {Topic} topic */
function actions(topic) {
  const subject = { topic: topic.name };
  return [
    linkButton("mail", "Messages", address("messages", subject)),
    traceButton(topic),
    pauseButton(subject, topic.paused),
    emptyButton(subject, topic.held),
  ];
}

/** @param {Topic} topic */
function warning({ state, uncounted, paused, held }) {
  const missing =
    uncounted > 0 && `These figures leave out ${counted(uncounted, "partition")} for which no leader answered.`;
  if (state === "unavailable")
    return notice("bad", "A partition cannot take publishes", missing || "It has too few replicas in sync.");
  if (paused)
    return notice("warn", "Paused", `Publishes are taken, and held back from the channels: ${count(held)} so far.`);
  return missing && notice("warn", "Incomplete", missing);
}

/** @param {Topic} topic @param {number} time @param {Query} query */
function channelList({ channels, uncounted }, time, query) {
  if (!channels.length) {
    return emptyState(
      "plug",
      "No channels yet",
      "The first consumer that subscribes creates its channel, and gets all that waits here.",
    );
  }
  const { offset, limit } = pageOf(query, CHANNELS_SHOWN);
  return [
    channelTable(channels.slice(offset, offset + limit), { time, uncounted, withTopic: false }),
    pager("topic", query, channels.length, limit),
  ];
}
