// Which broker holds and leads what. Partitions in trouble or on the move come first.

import { get } from "../data/api.js";
import { field, choice, filters } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { partitionMap } from "../ui/partition-map.js";
import { emptyState, heading, panel } from "../ui/parts.js";
import { pageOf, pager } from "../ui/table.js";
import { noTopics } from "./overview.js";

const PAGE_SIZE = 100;

/** @type {View} */
export function mapView(query, signal) {
  const toolbar = filters(
    query,
    query.topic
      ? field("Topic", { name: "topic", type: "search", value: query.topic })
      : field("Search", { name: "search", type: "search", value: query.search, placeholder: "Topic" }),
    field("On broker", { name: "broker", type: "search", value: query.broker, placeholder: "Any" }),
    choice("Show", "unsettled", query.unsettled, [
      ["", "All partitions"],
      ["true", "Moving or in trouble"],
    ]),
  );
  const map = live(signal, async () => {
    const { topic, search, broker, unsettled } = query;
    const answer = await get("cluster/partitions", { topic, search, broker, unsettled, ...pageOf(query, PAGE_SIZE) });
    if (answer.total) return panel(partitionMap(answer, true), pager("map", query, answer.total, PAGE_SIZE));
    if (topic || search || broker)
      return panel(emptyState("search", "Nothing matches", "No partition passes these filters."));
    return panel(
      unsettled ? emptyState("check", "All is settled", "Every partition is in sync where it should be.") : noTopics(),
    );
  });
  return [heading("Partitions", "Those in trouble or on the move come first."), toolbar, map];
}
