// Messages that ran out of attempts: where they are, what they say, and sending them back.

import { get } from "../data/api.js";
import { redriveButton } from "../ui/actions.js";
import { address } from "../ui/address.js";
import { h } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { live } from "../ui/live.js";
import { PEEK, headerOf, laterMessages, messageList } from "../ui/message-list.js";
import { badge, channelLink, curl, emptyState, heading, panel } from "../ui/parts.js";
import { pageOf, pager, table } from "../ui/table.js";
import { loadTopic } from "./topic.js";

/** The channel through which a redrive reads, and so remembers what it has sent back. */
const REDRIVE = "redrive";
const PAGE_SIZE = 50;

/** @type {View} */
export function deadLettersView(query, signal) {
  if (!query.topic) {
    return [heading("Dead letters", "Messages that ran out of attempts."), live(signal, () => topics(query))];
  }
  const back = h(
    "span",
    {},
    h("a", { href: address("dead-letters") }, "Dead letters"),
    " that have not been sent back, oldest first.",
  );
  return [heading(query.topic, back, redriveButton(query.topic)), live(signal, () => letters(query), false)];
}

/** @param {Topic} topic */
function notSentBack({ channels, message_count, held }) {
  const redrive = channels.find(({ name }) => name === REDRIVE);
  return redrive ? redrive.depth + redrive.in_flight_count : channels.length ? message_count : held;
}

/** @param {Query} query */
async function topics(query) {
  const { topics, total } = await get("cluster/topics", {
    dead_letters: true,
    sort: "depth",
    ...pageOf(query, PAGE_SIZE),
  });
  if (!total) {
    const advice =
      "Give a channel a limit on attempts, and a message that keeps failing is set aside in a topic that shows here:";
    const path = "channel/config?topic=orders&channel=billing&max_attempts=5&dead_letter_topic=orders-dead";
    return panel(emptyState("tray", "No dead letters", advice, curl("-X POST", path)));
  }
  const list = table(topics, (it) => it.name, [
    ["Topic", "", ({ name }) => h("a", { class: "name", href: address("dead-letters", { topic: name }) }, name)],
    [
      "From",
      "wide",
      (it) => it.dead_letters_from.map(({ topic, channel }) => h("div", {}, channelLink(topic, channel))),
    ],
    ["Not sent back", "number", (it) => count(notSentBack(it))],
    ["In all", "number wide", (it) => count(it.message_count)],
    ["Action", "number", (it) => redriveButton(it.name)],
  ]);
  return panel(list, pager("dead-letters", query, total, PAGE_SIZE));
}

/** @param {Record<string, string>} query */
async function letters(query) {
  const { topic } = await loadTopic(query.topic);
  const channel = topic.channels.some(({ name }) => name === REDRIVE) && REDRIVE;
  const page = await get("message/peek", { topic: topic.name, channel, cursor: query.cursor, ...PEEK });
  if (!page.messages.length && !page.more)
    return panel(emptyState("check", "None are left", "All have been sent back, or have expired."));
  return panel(messageList(topic.name, page.messages, origin), laterMessages("dead-letters", query, page));
}

/** @param {Message} message */
function origin(message) {
  const header = headerOf(message);
  const [topic, channel, attempts] = ["topic", "channel", "attempts"].map((name) => header[`##dead_${name}`]);
  const isKnown = [topic, channel, attempts].every((it) => typeof it === "string");
  return isKnown && [badge("plain", `${topic} / ${channel}`), badge("bad", `failed ${attempts}×`)];
}
