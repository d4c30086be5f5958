// Partitions down, brokers across, and a chip for each replica.

import { h } from "./dom.js";
import { UNKNOWN, bytes } from "./format.js";
import { bar, conditionBadge, faint, topicLink } from "./parts.js";
import { table } from "./table.js";

/** A follower that keeps up is behind by what is under way. */
const NOTABLE_LAG_BYTES = 1 << 20;

/** @type {Record<Role, string>} */
const ROLES = { leader: "Leader", in_sync: "In sync", leaving: "Leaving", catching_up: "Catching up", down: "Down" };

/** @param {Partition} partition @param {string} broker */
function chip({ replicas, wanted_leader, log_bytes }, broker) {
  const replica = replicas.find((it) => it.broker === broker);
  if (!replica) return null;
  const { role, lag_bytes: lag } = replica;
  const isBehind = lag && (lag >= NOTABLE_LAG_BYTES || role === "catching_up" || role === "down");
  const isNext = broker === wanted_leader && role !== "leader" && role !== "down";
  return h(
    "div",
    // A new role is a new element, which the style sheet fades in.
    { class: `chip ${role}`, "data-key": role },
    ROLES[role],
    isBehind ? h("small", {}, `${bytes(lag)} behind`) : isNext && h("small", {}, "leads next"),
    role === "catching_up" && lag !== null && !!log_bytes && bar(Math.max(1 - lag / log_bytes, 0), "Copied", "warn"),
  );
}

/** @param {Answers["cluster/partitions"]} answer @param {boolean} withTopic */
export function partitionMap({ brokers, partitions }, withTopic) {
  /** @type {import("./table.js").Column<Partition>[]} */
  const columns = brokers.map((broker) => [broker, "replica", (it) => chip(it, broker)]);
  return table(partitions, (it) => `${it.topic}/${it.partition}`, [
    [
      "Partition",
      "pinned",
      (it) => (withTopic ? [topicLink(it.topic), faint(`\u00a0·\u00a0${it.partition}`)] : String(it.partition)),
    ],
    ...columns,
    ["State", "wide", (it) => conditionBadge(it.state)],
    ["Size", "number wide", (it) => (it.log_bytes === null ? UNKNOWN : bytes(it.log_bytes))],
  ]);
}
