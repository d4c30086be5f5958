// Is all well, and if not, what is behind and what is the cluster doing about it?

import { cluster, onCluster } from "../data/cluster.js";
import { address } from "../ui/address.js";
import { channelTable } from "../ui/channel-table.js";
import { isBehind } from "../ui/diagnosis.js";
import { h } from "../ui/dom.js";
import { flow } from "../ui/flow.js";
import { UNKNOWN, bytes, count, counted, duration } from "../ui/format.js";
import { region } from "../ui/live.js";
import { badge, bar, card, curl, emptyState, faint, heading, notice, panel } from "../ui/parts.js";
import { HEALTH } from "../ui/sidebar.js";
import { table } from "../ui/table.js";

/** @type {View} */
export function overviewView(_, signal) {
  const place = region();
  /** @type {unknown} */
  let shown;
  onCluster(() => {
    if (cluster.reading && cluster.reading !== shown) place.show(contents(cluster.reading));
    shown = cluster.reading;
    if (cluster.error) place.fail(cluster.error);
  }, signal);
  return [heading("Overview"), place.element];
}

/** @param {import("../data/cluster.js").Reading} reading */
function contents({ overview, trend }) {
  const { totals, published_count: published } = overview;
  const [tiles, charts] = flow(trend, {
    published,
    depth: totals.depth,
    age: totals.oldest_age_ms,
    channels: [totals],
  });
  const traffic = overview.topics ? [tiles, behind(overview), charts] : panel(noTopics());
  return [health(overview), traffic, card("Brokers", brokerTable(overview), `as seen by ${overview.answered_by}`)];
}

export const noTopics = () =>
  emptyState(
    "layers",
    "No topics yet",
    "The first message that is published to a topic creates it:",
    curl("-d hello", "pub?topic=orders"),
  );

/** @param {Overview} overview */
function health({ health, brokers, partitions, topics, channels, bytes_to_copy }) {
  /** @param {(broker: Broker) => unknown} test @param {string} what */
  const those = (test, what) =>
    brokers.some(test) &&
    `${what}: ${brokers
      .filter(test)
      .map((it) => it.name)
      .join(", ")}.`;
  /** @param {number} amount @param {string} what */
  const some = (amount, what) => amount > 0 && `${counted(amount, "partition")} ${what}.`;
  const troubles = [
    those((it) => it.usage?.awaits_recovery, "etcd has lost data. Stopped until you run nsqctl recover"),
    those((it) => !it.reachable && (it.replicas || !it.draining), "Out of reach"),
    those((it) => it.usage?.refuses_publishes, "Disk nearly full, so the largest backlogs take no publishes"),
    those((it) => it.usage?.metadata_connected === false, "Cut off from etcd, so no leader can change"),
    some(partitions.unavailable, "cannot take publishes"),
    some(partitions.under_replicated, "short of replicas"),
    some(partitions.moving, "on the move"),
    some(partitions.uncounted, "missing from these figures"),
    brokers.some((it) => it.reachable && it.out_of_sync) &&
      bytes_to_copy > 0 &&
      `${bytes(bytes_to_copy)} left to copy.`,
  ].filter(Boolean);
  const sizes = [
    counted(brokers.length, "broker"),
    counted(topics, "topic"),
    counted(channels, "channel"),
    counted(partitions.total, "partition"),
  ];
  const detail = troubles.length
    ? [`${troubles.join(" ")} `, h("a", { href: address("map") }, "See the partitions")]
    : topics
      ? `${sizes.join(", ")}. Every replica is in sync.`
      : `${sizes[0]}, ready for messages.`;
  const title =
    health === "unavailable" ? "Some partitions are unavailable" : `The cluster is ${HEALTH[health][1].toLowerCase()}`;
  return notice(HEALTH[health][0], title, detail);
}

/** @param {Overview} overview */
function behind({ behind, time_ms: time, partitions: { uncounted } }) {
  const late = behind.filter(isBehind);
  const body = late.length
    ? channelTable(late, { time, uncounted, withTopic: true })
    : h(
        "p",
        { class: "remark" },
        "None. A channel shows here when it is blocked, or a message has waited for ten seconds.",
      );
  return card(
    "Channels that are behind",
    body,
    h("a", { href: address("topics", { sort: "age" }) }, "All topics by age"),
  );
}

/** @param {Broker} broker */
function brokerState({ live, reachable, draining, cordoned, replicas, out_of_sync, usage }) {
  if (!reachable) return draining && !replicas ? badge("plain", "Left") : badge("bad", live ? "Out of reach" : "Down");
  if (usage?.awaits_recovery) return badge("bad", "Stopped");
  if (usage?.refuses_publishes) return badge("bad", "Disk full");
  if (!usage?.metadata_connected) return badge("warn", "No etcd");
  if (draining) return badge("info", replicas ? "Draining" : "Drained");
  if (out_of_sync) return badge("warn", `${count(out_of_sync)} catching up`);
  return cordoned ? badge("info", "Cordoned") : badge("good", "Up");
}

/** @param {NonNullable<Broker["usage"]>} usage */
function disk({ disk_total_bytes: total, disk_free_bytes: free }) {
  const used = total ? 1 - free / total : 0;
  return h(
    "div",
    { class: "disk" },
    bar(used, "Disk in use", used > 0.85 ? "bad" : "info"),
    faint(`${bytes(free)} free`),
  );
}

/** @param {Overview} overview */
function brokerTable({ brokers, time_ms }) {
  return table(brokers, (it) => it.name, [
    [
      "Broker",
      "",
      ({ name, zone }) => [
        h("a", { class: "name", href: address("map", { broker: name }) }, name),
        zone && faint(` · ${zone}`),
      ],
    ],
    ["State", "", brokerState],
    ["Leads", "number", (it) => count(it.leaders)],
    ["Replicas", "number wide", (it) => count(it.replicas)],
    ["Clients", "number wide", ({ usage }) => (usage ? count(usage.consumers + usage.producers) : UNKNOWN)],
    ["Stored", "number wide", ({ usage }) => (usage ? bytes(usage.log_bytes) : UNKNOWN)],
    ["Disk", "wide", ({ usage }) => (usage ? disk(usage) : UNKNOWN)],
    ["Up for", "number wide", ({ usage }) => duration(usage && Math.max(time_ms - 1000 * usage.started_at, 0))],
  ]);
}
