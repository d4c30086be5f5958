// The brokers that ../page.rs has started, and clients for them.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { setTimeout: sleep } = require("node:timers/promises");

const { Reader } = require("nsqjs");

const PATIENCE_MS = 30_000;
const { token, brokers } = JSON.parse(process.env.CLUSTER);
const origin = `http://${brokers[0].http}`;

/** Calls the first broker as an admin. */
async function call(method, path, body) {
  const response = await fetch(origin + path, { method, body, headers: { Authorization: `Bearer ${token}` } });
  const text = await response.text();
  assert.equal(response.status, 200, `${path} gave ${text}`);
  return text.startsWith("{") ? JSON.parse(text) : text;
}

const post = (path, body) => call("POST", path, body);
const get = (path) => call("GET", path);

async function createTopic(topic, channels, settings = "") {
  await post(`/topic/create?topic=${topic}&${settings}`);
  for (const channel of channels) await post(`/channel/create?topic=${topic}&channel=${channel}`);
}

async function channelOf(topic, name) {
  const { topics } = await get(`/cluster/topics?topic=${topic}`);
  return topics[0].channels.find((channel) => channel.name === name);
}

/** A stock consumer, on the first broker. */
async function consume(topic, channel, handle, options = {}) {
  const reader = new Reader(topic, channel, { nsqdTCPAddresses: [brokers[0].tcp], maxInFlight: 20, ...options });
  reader.on("message", handle);
  reader.connect();
  await once(reader, "nsqd_connected");
  return reader;
}

/** Repeats `attempt` until it does not throw. */
async function eventually(attempt) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

const awaitChannel = (topic, name, wanted) =>
  eventually(async () => assert.partialDeepStrictEqual(await channelOf(topic, name), wanted));

module.exports = { PATIENCE_MS, awaitChannel, brokers, consume, createTopic, eventually, get, origin, post, token };
