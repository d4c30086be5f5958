// All that the page can change.

import { needsToken, post } from "../data/api.js";
import { refresh } from "../data/poll.js";
import { ask, toast } from "./dialog.js";
import { h } from "./dom.js";
import { count, counted, moment } from "./format.js";
import { choice, field } from "./forms.js";
import { describe } from "./live.js";
import { button } from "./parts.js";
import { askForToken } from "./token.js";

/** Asks for the token if the broker wants one. @param {string} path @param {Query} query @param {string} [body] */
async function change(path, query, body) {
  const answer = await post(path, query, body).catch(async (error) => {
    if (!needsToken(error)) throw error;
    if (!(await askForToken())) throw new Error("Nothing was changed: that needs the admin token.");
    return post(path, query, body);
  });
  refresh();
  return answer;
}

/** For what is as easily undone. @param {string} path @param {Query} query @param {string} report */
function flip(path, query, report) {
  change(path, query).then(
    () => toast("good", report),
    (error) => toast("bad", describe(error)),
  );
}

/** @typedef {{ topic: string, channel?: string }} Subject */

/** @param {Subject} subject */
const kindOf = ({ channel }) => (channel ? "channel" : "topic");
/** @param {Subject} subject */
const nameOf = ({ topic, channel }) => channel ?? topic;

/** @param {Subject} subject @param {boolean} paused */
export function pauseButton(subject, paused) {
  const [kind, name] = [kindOf(subject), nameOf(subject)];
  return paused
    ? button("play", "Resume", () => flip(`${kind}/unpause`, subject, `Resumed ${name}`), "primary")
    : button("pause", "Pause", () => flip(`${kind}/pause`, subject, `Paused ${name}`));
}

/** @param {Topic} topic */
export function traceButton({ name: topic, traced }) {
  return traced
    ? button("route", "Stop tracing", () => flip("message/trace/disable", { topic }, `No longer tracing ${topic}`))
    : button("route", "Trace all", () => flip("message/trace/enable", { topic }, `Tracing all messages of ${topic}`));
}

/** @param {Subject} subject @param {number} doomed */
export function emptyButton(subject, doomed) {
  const [kind, name] = [kindOf(subject), nameOf(subject)];
  const which = subject.channel ? "that wait, are deferred or are in flight" : "that no channel has been given";
  const question = () =>
    ask({
      title: `Empty the ${kind} ${name}?`,
      verb: "Empty",
      danger: true,
      body: [
        h("p", {}, `This discards all messages ${which}, ${count(doomed)} at present.`),
        field(`Type ${name} to go on`, { name: "typed", required: true }),
      ],
      async submit({ typed }) {
        if (typed !== name) throw new Error(`That is not the ${kind}'s name.`);
        await change(`${kind}/empty`, subject);
        toast("good", `Emptied ${name}`);
      },
    });
  return button("trash", "Empty", question, "risky");
}

/** @param {Record<string, string>} fields The body of `/channel/setoffset`. */
function position({ to, time }) {
  if (to === "end") return "special:-1";
  const ms = to === "oldest" ? 0 : new Date(time).getTime();
  if (!(ms >= 0)) throw new Error("Give a date and a time.");
  if (ms > Date.now()) throw new Error("That time has yet to come. To skip all that waits, choose the end.");
  return `timestamp:${Math.floor(ms / 1000)}`;
}

/** @param {Required<Subject>} subject */
export function seekButton(subject) {
  const question = () =>
    ask({
      title: `Seek ${subject.channel}`,
      verb: "Seek",
      danger: true,
      body: [
        h(
          "p",
          {},
          "Every retained message from there on is delivered, also those that were finished. Unfinished messages before it are skipped.",
        ),
        choice("To", "to", "time", [
          ["time", "A time"],
          ["oldest", "The oldest retained message"],
          ["end", "The end, skipping all that waits"],
        ]),
        field("Time, in your time zone", {
          name: "time",
          type: "datetime-local",
          step: 1,
          value: moment(Date.now() - 15 * 60_000).slice(0, 19),
          "data-only-for": "time",
        }),
      ],
      async submit(fields) {
        await change("channel/setoffset", subject, position(fields));
        toast("good", `Moved ${subject.channel}`);
      },
    });
  return button("clock", "Seek", question);
}

/** @param {string} topic */
export function redriveButton(topic) {
  const question = () =>
    ask({
      title: `Redrive ${topic}?`,
      verb: "Redrive",
      body: [
        h(
          "p",
          {},
          "Each message goes back to the channel that it failed in, with its attempts reset. Other channels do not see it again.",
        ),
        field("At most", { name: "limit", type: "number", min: 1, step: 1, placeholder: "All" }),
      ],
      async submit({ limit }) {
        const { sent_back, left } = await change("topic/redrive", { topic, limit });
        const rest = left ? `; ${count(left)} had no channel to go to` : "";
        toast(left ? "warn" : "good", `Sent back ${counted(sent_back, "message")}${rest}`);
      },
    });
  return button("back", "Redrive", question, "primary");
}
