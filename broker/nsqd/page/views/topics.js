// All topics. The broker searches, sorts and pages them.

import { get } from "../data/api.js";
import { topicTrend } from "../data/trends.js";
import { sparkline } from "../ui/charts.js";
import { isBehind } from "../ui/diagnosis.js";
import { h } from "../ui/dom.js";
import { bytes, count, duration, rate } from "../ui/format.js";
import { choice, field, filters } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { badge, conditionBadge, emptyState, heading, panel, topicLink } from "../ui/parts.js";
import { pageOf, pager, table } from "../ui/table.js";
import { noTopics } from "./overview.js";

const PAGE_SIZE = 50;

/** @type {View} */
export function topicsView(query, signal) {
  const toolbar = filters(
    query,
    field("Search", { name: "search", type: "search", value: query.search, placeholder: "Topic or channel" }),
    choice("Sort by", "sort", query.sort, [
      ["", "Name"],
      ["depth", "Most waiting"],
      ["age", "Oldest message"],
    ]),
  );
  const list = live(signal, async () => {
    const { search, sort } = query;
    const { topics, total, time_ms } = await get("cluster/topics", { search, sort, ...pageOf(query, PAGE_SIZE) });
    if (total) return panel(topicTable(topics, time_ms), pager("topics", query, total, PAGE_SIZE));
    return panel(
      search ? emptyState("search", "Nothing matches", `No topic or channel has “${search}” in its name.`) : noTopics(),
    );
  });
  return [heading("Topics"), toolbar, list];
}

/** @param {Topic} topic */
function state({ state, paused, channels }) {
  const late = channels.filter(isBehind).length;
  if (state === "unavailable") return conditionBadge(state);
  if (paused) return badge("warn", "Paused");
  if (late) return badge("warn", `${count(late)} behind`);
  if (state !== "ok") return conditionBadge(state);
  return channels.length ? conditionBadge(state) : badge("plain", "No channels");
}

/** @param {Topic[]} topics @param {number} time */
function topicTable(topics, time) {
  const rows = topics.map((topic) => ({ ...topic, trend: topicTrend(topic, time) }));
  return table(rows, (it) => it.name, [
    ["Topic", "", (it) => topicLink(it.name)],
    ["State", "", state],
    ["Waiting", "number", (it) => count(it.depth)],
    ["Oldest", "number wide", (it) => duration(it.oldest_age_ms)],
    [
      "Published",
      "number wide",
      ({ trend }) =>
        h(
          "div",
          { class: "trend" },
          sparkline(trend.rates("published"), "info"),
          h("span", {}, rate(trend.rate("published"))),
        ),
    ],
    ["Channels", "number wide", (it) => count(it.channels.length)],
    ["Partitions", "number wide", (it) => count(it.partitions)],
    ["Size", "number wide", (it) => bytes(it.log_bytes)],
  ]);
}
