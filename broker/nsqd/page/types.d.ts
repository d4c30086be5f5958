// The answers of the HTTP API, as docs/cluster-api.md and docs/http.md describe them.

type Condition = "ok" | "moving" | "under_replicated" | "unavailable";
type Role = "leader" | "in_sync" | "leaving" | "catching_up" | "down";
type Wait = "partition" | "unpause" | "topic_unpause" | "consumers" | "ready" | "rate_limit" | "processing";

interface Figures {
  depth: number;
  in_flight_count: number;
  deferred_count: number;
  message_count: number;
  finished_count: number;
  requeue_count: number;
  timeout_count: number;
  dropped_count: number;
  dead_letter_count: number;
  oldest_age_ms: number | null;
  consumers: number;
  ready_count: number;
}

interface Channel extends Figures {
  topic: string;
  name: string;
  paused: boolean;
  skipped: boolean;
  max_attempts: number | null;
  dead_letter_topic: string | null;
  waits_for: Wait | null;
}

interface Topic {
  name: string;
  state: Condition;
  partitions: number;
  uncounted: number;
  replication_factor: number;
  min_in_sync: number;
  durability: "Fsync" | "Buffered";
  ordered: boolean;
  retention: string;
  paused: boolean;
  traced: boolean;
  owner: string | null;
  message_count: number;
  message_bytes: number;
  log_bytes: number;
  held: number;
  depth: number;
  oldest_age_ms: number | null;
  dead_letters_from: { topic: string; channel: string }[];
  channels: Channel[];
}

interface Broker {
  name: string;
  zone: string | null;
  address: string | null;
  version: string | null;
  live: boolean;
  reachable: boolean;
  cordoned: boolean;
  draining: boolean;
  leaders: number;
  replicas: number;
  out_of_sync: number;
  usage: {
    started_at: number;
    consumers: number;
    producers: number;
    disk_total_bytes: number;
    disk_free_bytes: number;
    log_bytes: number;
    refuses_publishes: boolean;
    metadata_connected: boolean;
    awaits_recovery: boolean;
  } | null;
}

interface Overview {
  time_ms: number;
  answered_by: string;
  health: "ok" | "degraded" | "unavailable";
  topics: number;
  channels: number;
  partitions: { total: number; unavailable: number; under_replicated: number; moving: number; uncounted: number };
  bytes_to_copy: number;
  published_count: number;
  published_bytes: number;
  totals: Figures;
  brokers: Broker[];
  behind: Channel[];
}

interface Replica {
  broker: string;
  role: Role;
  lag_bytes: number | null;
}

interface Partition {
  topic: string;
  partition: number;
  state: Condition;
  leader: string | null;
  wanted_leader: string | null;
  epoch: number;
  message_count: number | null;
  log_bytes: number | null;
  replicas: Replica[];
}

interface Consumer {
  channel: string;
  broker: string;
  client_id: string;
  hostname: string;
  user_agent: string;
  remote_address: string;
  connected_at: number;
  partition: number | null;
  ready_count: number;
  in_flight_count: number;
  finish_count: number;
  requeue_count: number;
}

interface Message {
  id: string;
  partition: number;
  timestamp: number;
  trace_id?: string;
  header?: string;
  body?: string;
  body_base64?: string;
  body_bytes?: number;
  due?: number;
  attempts?: number;
}

interface TraceEvent {
  timestamp: number;
  step: string;
  topic: string;
  channel: string | null;
  id: string;
  trace_id: string | null;
  client: string | null;
  broker: string;
}

interface Answers {
  "cluster/overview": Overview;
  "cluster/topics": { time_ms: number; total: number; topics: Topic[] };
  "cluster/partitions": { time_ms: number; total: number; brokers: string[]; partitions: Partition[] };
  "cluster/consumers": { time_ms: number; total: number; consumers: Consumer[] };
  "message/peek": { messages: Message[]; next: string; more: boolean };
  "message/trace": { events: TraceEvent[] };
}

// The page's own.

type Query = Record<string, string | number | boolean | null | undefined>;
type Child = Node | string | false | null | undefined | Child[];
type Tone = "good" | "info" | "warn" | "bad" | "plain";
/** A time in milliseconds and a value, or null where nothing is known. */
type Point = [number, number | null];
/** It is given the address's parameters, and a signal that ends with the view. */
type View = (query: Record<string, string>, signal: AbortSignal) => Child;
