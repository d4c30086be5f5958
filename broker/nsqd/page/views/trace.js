// The life of a message, as a timeline.

import { get } from "../data/api.js";
import { address } from "../ui/address.js";
import { h } from "../ui/dom.js";
import { duration, moment } from "../ui/format.js";
import { field, lookup } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { card, channelLink, curl, emptyState, faint, heading, panel } from "../ui/parts.js";
import { topicField } from "../ui/topic-field.js";

const EVENTS_SHOWN = 500;

/** @type {Record<string, [Tone, string]>} */
const STEPS = {
  published: ["info", "Published"],
  committed: ["info", "Stored on all replicas in sync"],
  delivered: ["plain", "Delivered"],
  requeued: ["warn", "Requeued"],
  timed_out: ["warn", "Timed out"],
  released: ["warn", "Its consumer went away"],
  finished: ["good", "Finished"],
  passed_over: ["plain", "Passed over by a filter or sample rate"],
  dead_lettered: ["bad", "Moved to dead letters"],
};

/** @type {View} */
export function traceView(query, signal) {
  const { trace_id, topic, id } = query;
  const toolbar = lookup(
    "trace",
    "Trace",
    field("Trace id", { name: "trace_id", value: trace_id, inputmode: "numeric", pattern: "[0-9]+" }),
    h("span", { class: "or" }, "or"),
    topicField(topic, false),
    field("Message id", { name: "id", value: id, placeholder: "16 hex digits", pattern: "[0-9a-fA-F]{16}" }),
  );
  const load = async () => {
    const { events } = await get("message/trace", { trace_id, topic, id });
    if (!events.length) return panel(howToTrace("Nothing is known of this message"));
    const lives = Map.groupBy(events.slice(-EVENTS_SHOWN), (event) => `${event.topic} · ${event.id}`);
    const cut = events.length > EVENTS_SHOWN && faint(`These are the last ${EVENTS_SHOWN} of ${events.length} steps.`);
    return [cut, [...lives].map(([title, life]) => card(title, timeline(life), messageLink(life[0])))];
  };
  const result =
    trace_id || topic || id ? live(signal, load) : panel(howToTrace("Follow a message from publish to finish"));
  return [heading("Trace"), toolbar, result];
}

/** @param {string} title */
const howToTrace = (title) =>
  emptyState(
    "route",
    title,
    "Brokers remember the latest steps of messages that have a trace id, and of all in a topic on which you have pressed “Trace all”.",
    curl("-d hello", "pubtrace?topic=orders&trace_id=42"),
  );

/** @param {TraceEvent} event */
const messageLink = ({ topic, id }) =>
  h("a", { href: address("messages", { topic, from: "id", id }) }, "Show the message");

/** @param {TraceEvent[]} events */
function timeline(events) {
  const steps = events.map(({ timestamp, step, topic, channel, client, broker }) => {
    const [tone, label] = STEPS[step] ?? ["plain", step];
    return h(
      "li",
      { class: tone },
      h("span", { class: "offset" }, `+${duration((timestamp - events[0].timestamp) / 1e6)}`),
      h(
        "div",
        {},
        h("div", {}, h("strong", {}, label), channel && [faint(" in "), channelLink(topic, channel, channel)]),
        faint(h("time", {}, moment(timestamp / 1e6)), ` · ${broker}`, client && [" · ", h("bdi", {}, client)]),
      ),
    );
  });
  return h("ol", { class: "timeline" }, steps);
}
