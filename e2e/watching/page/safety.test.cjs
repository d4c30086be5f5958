// What clients send stays text, and another site's page gets nothing from a visitor's browser.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { test } = require("node:test");

const { address, enterToken, inspect, newPage, press, sees, testPage } = require("./browser.cjs");
const { brokers, consume, createTopic, get, origin, post } = require("./cluster.cjs");

const MARKUP = '<img id="planted" src="x" onerror="alert(1)"><script id="planted">alert(2)</script>';
const port = brokers[0].http.split(":")[1];

testPage("markup in bodies, headers, client ids and the address stays text", async (page) => {
  const [topic, channel] = ["t".repeat(64), "c".repeat(64)];
  await createTopic(topic, [channel]);
  await consume(topic, channel, (message) => message.finish(), { clientId: MARKUP });
  const ext = encodeURIComponent(JSON.stringify({ note: MARKUP, "##trace_id": "7" }));
  await post(`/pub_ext?topic=${topic}&ext=${ext}`, MARKUP);
  await page.goto("/");
  await press(page, "Admin token");
  await enterToken(page);

  for (const view of [
    `channel?topic=${topic}&channel=${channel}`,
    `messages?topic=${topic}`,
    "trace?trace_id=7",
    `topics?search=${encodeURIComponent(MARKUP)}`,
    `dead-letters?topic=${encodeURIComponent(MARKUP)}`,
  ]) {
    await page.goto(`/#/${view}`);
    await page.reload();
    await sees(page, 'id="planted"');
    assert.equal(await page.locator("#planted").count(), 0, view);
    await inspect(page, `markup-${view.split("?")[0]}`);
  }
});

test("another site cannot publish, create or frame", async () => {
  const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<p>Welcome"));
  await once(site.listen(0, address), "listening");
  const page = await newPage();
  // A browser says less about a request to a plain name than about one to loopback.
  for (const broker of [origin, `http://broker.test:${port}`]) {
    for (const host of [address, "other.test"]) {
      await page.goto(`http://${host}:${site.address().port}/`);
      const answered = page.waitForResponse("**/pub?*");
      await page.evaluate(
        (broker) =>
          fetch(`${broker}/pub?topic=planted`, { method: "POST", body: "m", mode: "no-cors" }).catch(() => {}),
        broker,
      );
      assert.equal((await answered).status(), 403);
    }
  }
  assert.equal((await get("/cluster/topics?search=planted")).total, 0);

  const refused = page.waitForEvent("console", (line) => line.text().includes("frame-ancestors"));
  await page.setContent(`<iframe src="${origin}/"></iframe>`);
  await refused;
  site.close();
});

test("a name that another site points at the broker reads nothing", async () => {
  const page = await newPage();
  assert.equal((await page.goto(`http://rebound.test:${port}/`)).status(), 403);
  for (const path of ["/cluster/overview", "/stats", "/metrics"]) {
    const read = async (path) =>
      (await fetch(path, { referrerPolicy: "no-referrer", headers: { "Accept-Language": "*" } })).json();
    assert.equal((await page.evaluate(read, path)).message, "UNKNOWN_HOST");
  }
});
