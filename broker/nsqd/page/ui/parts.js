// The small pieces that views are built from.

import { address } from "./address.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @typedef {import("./icons.js").Icon} Icon */

/** @param {Child} title @param {Child} [below] @param {Child} [actions] */
export const heading = (title, below, actions) =>
  h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), below && h("div", { class: "subtitle" }, below)),
    actions && h("div", { class: "actions" }, actions),
  );

/** @param {string} title @param {Child} body @param {Child} [aside] */
export const card = (title, body, aside) =>
  h(
    "section",
    { class: "card", "aria-label": title, "data-key": title },
    h("header", {}, h("h2", {}, title), aside && h("div", { class: "aside" }, aside)),
    body,
  );

/** A card with no title. @param {Child[]} body */
export const panel = (...body) => h("div", { class: "card" }, body);

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} text */
export const faint = (...text) => h("span", { class: "faint" }, text);

/** @param {Tone} tone @param {string} title @param {Child} [detail] */
export const notice = (tone, title, detail) =>
  h(
    "div",
    { class: `notice ${tone}`, "data-key": "notice" },
    icon(tone === "good" ? "check" : tone === "warn" || tone === "bad" ? "alert" : "info"),
    h("div", {}, h("strong", {}, title), detail && h("div", {}, detail)),
  );

/** @param {Icon} picture @param {string} title @param {Child} advice @param {Child} [more] */
export const emptyState = (picture, title, advice, more) =>
  h("div", { class: "empty" }, icon(picture), h("strong", {}, title), h("p", {}, advice), more);

/** A call to this broker, to be copied. @param {string} flags @param {string} path */
export const curl = (flags, path) =>
  h("pre", { class: "command" }, `curl ${flags} '${new URL(path, location.href).href}'`);

/** @param {Icon} picture @param {string} label @param {() => unknown} onclick @param {string} [style] */
export const button = (picture, label, onclick, style = "") =>
  h("button", { class: `button ${style}`, type: "button", onclick }, icon(picture), label);

/** @param {Icon} picture @param {string} label @param {string} href */
export const linkButton = (picture, label, href) => h("a", { class: "button", href }, icon(picture), label);

/** @param {string} topic */
export const topicLink = (topic) => h("a", { class: "name", href: address("topic", { topic }) }, topic);

/** @param {string} topic @param {string} channel @param {Child} [text] */
export const channelLink = (topic, channel, text = [faint(`${topic} / `), channel]) =>
  h("a", { class: "name", href: address("channel", { topic, channel }) }, text);

/** @param {number} fraction @param {string} label @param {Tone} tone */
export const bar = (fraction, label, tone = "info") =>
  h("progress", { class: tone, max: 1, value: fraction.toFixed(3), "aria-label": label });

/** @type {Record<Condition, [Tone, string]>} */
const CONDITIONS = {
  ok: ["good", "OK"],
  moving: ["info", "Moving"],
  under_replicated: ["warn", "Short of replicas"],
  unavailable: ["bad", "Unavailable"],
};

/** @param {Condition} condition */
export const conditionBadge = (condition) => badge(...CONDITIONS[condition]);
