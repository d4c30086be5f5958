// Messages, one to a line, each of which opens.

import { address } from "./address.js";
import { h } from "./dom.js";
import { bytes, counted, indented, moment } from "./format.js";
import { badge, faint } from "./parts.js";

export const PEEK = { limit: 50, max_body: 16 << 10 };
const PREVIEW_LENGTH = 200;

/** @param {Message} message @returns {Record<string, unknown>} */
export function headerOf({ header }) {
  try {
    return Object(JSON.parse(header ?? "{}"));
  } catch {
    return {};
  }
}

/** @param {string} base64 */
function hex(base64) {
  const pairs = [...atob(base64)].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0"));
  return pairs.map((pair, index) => pair + (index % 16 === 15 ? "\n" : " ")).join("");
}

/** @param {string} term @param {Child} value */
const fact = (term, value) => value && [h("dt", {}, term), h("dd", {}, value)];

/** @param {string} topic @param {Message} message @param {Child} note */
function line(topic, message, note) {
  const { id, partition, timestamp, trace_id, header, body_base64, body_bytes, due, attempts } = message;
  const body = message.body ?? hex(body_base64 ?? "");
  const trace = address("trace", trace_id ? { trace_id } : { topic, id });
  const summary = h(
    "summary",
    {},
    h("time", {}, moment(timestamp / 1e6)),
    h("span", { class: "preview" }, body.slice(0, PREVIEW_LENGTH)),
    h(
      "span",
      { class: "marks" },
      note,
      body_base64 !== undefined && badge("plain", "binary"),
      !!attempts && badge("warn", counted(attempts, "attempt")),
      !!due && due / 1e6 > Date.now() && badge("info", "deferred"),
      trace_id && badge("info", "traced"),
    ),
  );
  const cut =
    !!body_bytes && faint(`The first ${bytes(PEEK.max_body)} of ${bytes(body_bytes)}. nsqctl peek shows all.`);
  const facts = h(
    "dl",
    {},
    fact("Id", [h("code", {}, id), faint(` in partition ${partition} · `), h("a", { href: trace }, "Trace")]),
    fact("Due", !!due && moment(due / 1e6)),
    fact("Header", header && h("pre", {}, indented(header))),
    fact("Body", [h("pre", {}, indented(body)), cut]),
  );
  return h("details", { class: "message", "data-key": id }, summary, facts);
}

/** @param {string} topic @param {Message[]} messages @param {(message: Message) => Child} [note] */
export const messageList = (topic, messages, note) =>
  h(
    "div",
    {},
    messages.map((it) => line(topic, it, note?.(it))),
  );

/** @param {string} view @param {Query} query @param {Answers["message/peek"]} page */
export const laterMessages = (view, query, { more, next }) =>
  more &&
  h(
    "nav",
    { class: "pager" },
    h("a", { class: "button", href: address(view, { ...query, cursor: next }) }, "Later messages"),
  );
