// Looking into a topic, which consumes nothing.

import { get } from "../data/api.js";
import { moment } from "../ui/format.js";
import { choice, field, lookup } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { PEEK, laterMessages, messageList } from "../ui/message-list.js";
import { emptyState, heading, panel } from "../ui/parts.js";
import { topicField } from "../ui/topic-field.js";

/** @type {View} */
export function messagesView(query, signal) {
  const toolbar = lookup(
    "messages",
    "Show",
    topicField(query.topic, true),
    field("Unfinished in channel", { name: "channel", value: query.channel, placeholder: "Any message" }),
    choice("Start", "from", query.from, [
      ["", "Newest first"],
      ["oldest", "Oldest first"],
      ["time", "At a time"],
      ["id", "At an id"],
    ]),
    field("Time", {
      name: "time",
      type: "datetime-local",
      step: 1,
      value: query.time ?? moment(Date.now()).slice(0, 19),
      "data-only-for": "time",
    }),
    field("Id", { name: "id", value: query.id, placeholder: "16 hex digits", "data-only-for": "id" }),
  );
  const list = query.topic
    ? live(signal, () => load(query), false)
    : panel(
        emptyState(
          "mail",
          "Choose a topic",
          "You can read all that it retains, or only what one channel has yet to finish.",
        ),
      );
  return [heading("Messages", "Looking consumes nothing."), toolbar, list];
}

/** @param {Record<string, string>} query @returns {Query} */
function start({ from, time, id, cursor, partition }) {
  if (cursor) return { cursor, partition };
  if (from === "time") return { since: String(Math.floor(new Date(time).getTime() / 1000)) };
  if (from === "id") return { id };
  return { from: from || "newest" };
}

/** @param {Record<string, string>} query */
async function load(query) {
  const { topic, channel, from } = query;
  const page = await get("message/peek", { topic, channel, ...start(query), ...PEEK });
  if (!page.messages.length && !page.more) {
    return panel(
      emptyState(
        "mail",
        "No messages",
        channel ? `${channel} has nothing to finish here.` : `${topic} retains none here.`,
      ),
    );
  }
  if (!from) return panel(messageList(topic, page.messages.toReversed()));
  const partition = from === "id" ? (page.messages[0]?.partition ?? query.partition) : null;
  return panel(messageList(topic, page.messages), laterMessages("messages", { ...query, partition }, page));
}
