// What the page works out from the figures. It needs no browser.

const assert = require("node:assert/strict");
const { test } = require("node:test");

const { History } = require("../../../broker/nsqd/page/data/history.js");
const { diagnose } = require("../../../broker/nsqd/page/ui/diagnosis.js");
const { indented } = require("../../../broker/nsqd/page/ui/format.js");

function trendOf(samples) {
  const history = new History();
  return samples
    .map(([seconds, values, uncounted = 0]) => history.record("", { time: 1e6 + 1000 * seconds, uncounted, values }))
    .at(-1);
}

test("a partition that comes back, a counter that falls and a long pause make no rate", () => {
  const trend = trendOf([
    [0, { count: 1000 }],
    [2, { count: 1010 }],
    [4, { count: 500 }, 1],
    [6, { count: 506 }, 1],
    [8, { count: 1040 }],
    [10, { count: 0 }],
    [100, { count: 900 }],
    [102, { count: 902 }],
  ]);
  assert.deepEqual(
    trend.rates("count").map(([, rate]) => rate),
    [5, null, 3, null, null, null, 1],
  );
});

test("a channel that is behind is diagnosed by how it moves", () => {
  const channel = { waits_for: "processing", oldest_age_ms: 60_000, depth: 600, in_flight_count: 5, consumers: 1 };
  const still = { published: 0, finished: 0, requeued: 0, timedOut: 0 };
  for (const [change, rates, wanted] of [
    [{ oldest_age_ms: 500 }, {}, /^Keeping up/],
    [{}, { published: 9 }, /^Consumers stalled/],
    [{}, { finished: 1, requeued: 1, timedOut: 1 }, /^Deliveries failing/],
    [{ depth: 0 }, { published: 9, finished: 9 }, /^Slow message/],
    [{}, { published: 9, finished: 4 }, /^Consumers too slow.* 9\/s .* 4\/s/],
    [{}, { published: 4, finished: 9 }, /^Catching up.* 2 min 0 s/],
    [{ waits_for: "ready" }, { finished: 9 }, /^Consumers not ready/],
  ]) {
    const { label, advice } = diagnose(
      { ...channel, ...change },
      trendOf([
        [0, still],
        [1, { ...still, ...rates }],
      ]),
    );
    assert.match(`${label}: ${advice}`, wanted);
  }
});

test("laying JSON out changes no value, and no other text", () => {
  const body = String.raw`{"a, b: [":"\" {x}  ","n":1.10e400,"none":[]}`;
  assert.equal(indented(body), `{\n  "a, b: [": "\\" {x}  ",\n  "n": 1.10e400,\n  "none": []\n}`);
  assert.equal(indented("a,  b: {"), "a,  b: {");
});
