// Each view, on one cluster that is first empty, then busy, then loses its brokers.

const assert = require("node:assert/strict");

const { enterToken, inspect, press, row, sees, testPage } = require("./browser.cjs");
const { brokers, createTopic, eventually, get, post } = require("./cluster.cjs");
const { TRACE_ID, openShop } = require("./shop.cjs");

const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();
let stopPublishing;

testPage("an empty cluster says what to do next", async (page) => {
  for (const [view, text] of [
    ["", "No topics yet"],
    ["topics", "No topics yet"],
    ["topic?topic=none", "There is no such topic"],
    ["map", "No topics yet"],
    ["messages", "Choose a topic"],
    ["trace", "Follow a message"],
    ["dead-letters", "No dead letters"],
  ]) {
    await page.goto(`/#/${view}`);
    await sees(page, text);
    await inspect(page, `empty-${view.split("?")[0] || "overview"}`);
  }
});

testPage("the overview leads to the channel that is behind, and says why", async (page) => {
  stopPublishing = await openShop();
  await page.goto("/");
  await sees(row(page, "orders / analytics"), "No consumers");
  await sees(row(page, "orders / audit"), "Paused");
  await sees(page.locator(".tile", { hasText: "Published" }), /^[1-9][\d.,]*\/s$/);
  await sees(page.getByRole("main"), "Every replica is in sync");

  await follow(page, "orders / analytics");
  await sees(page, "nobody is connected");
  await inspect(page, "channel-abandoned");
  await follow(page, "orders");
  await sees(row(page, "billing"), /^[1-9][\d.,]*\/s$/);
  await eventually(async () => assert.equal(await page.getByText("Leader", { exact: true }).count(), 3));
  await inspect(page, "topic");
  await follow(page, "billing");
  await sees(page, "billing-7d9f-x2k4q");
  await inspect(page, "channel");
  await follow(page, "Topics");
  await sees(row(page, "orders"), "2 behind");
  await inspect(page, "topics");
  await follow(page, "emails");
  await sees(page, "No channels yet");
  await inspect(page, "empty-channels");
  await follow(page, "Overview");
  await sees(page, "Brokers");
  await inspect(page, "overview");
  stopPublishing();
});

testPage("messages and dead letters need the token, and lead to their trace", async (page) => {
  await page.goto("/#/messages");
  await page.getByLabel("Topic").fill("emails");
  await press(page, "Show");
  await press(page, "Enter the token");
  await enterToken(page, "wrong");
  await sees(page, "not this broker's admin token");
  await inspect(page, "token");
  await enterToken(page);
  await sees(page, "de ad be ef");
  await page.locator("summary", { hasText: "a@example.com" }).click();
  await sees(page, '"locale": "de"');
  await inspect(page, "messages");

  await page.goto("/#/messages?topic=orders&channel=audit&from=oldest");
  await sees(page, '"order":1001');
  await follow(page, "Later messages");
  await sees(page, '"order":1051');

  await follow(page, "Dead letters");
  await sees(row(page, "payments / ledger"), /^3$/);
  await inspect(page, "dead-letter-topics");
  await follow(page, "payments-dead");
  await page.locator("summary", { hasText: "traced" }).click();
  await sees(page, '"payment": 9007199254740993');
  await inspect(page, "dead-letters");

  await follow(page.getByRole("main"), "Trace");
  await sees(page, "Moved to dead letters");
  assert.equal(await page.getByLabel("Trace id").inputValue(), TRACE_ID);
  assert.deepEqual(
    await page
      .getByRole("region", { name: /^payments · / })
      .locator("strong")
      .allInnerTexts(),
    [
      "Published",
      "Stored on all replicas in sync",
      ...["Delivered", "Requeued", "Delivered", "Requeued"],
      "Moved to dead letters",
    ],
  );
  await inspect(page, "trace");
});

testPage("it works by keyboard, and keeps the focus as figures change", async (page) => {
  const focused = () => page.evaluate(() => document.activeElement.textContent);
  await page.goto("/#/topics");
  await sees(page, "payments-dead");
  await page.keyboard.press("/");
  await page.keyboard.type("ledg");
  await row(page, "orders").waitFor({ state: "detached" });
  await page.keyboard.press("Tab");
  await page.keyboard.press("Tab");
  await post("/mpub?topic=payments", Buffer.alloc(400_000, "x"));
  await sees(page, /^39\d KiB$/);
  assert.equal(await focused(), "payments");
  await page.keyboard.press("Enter");
  await sees(page, "2 replicas");
  await page.keyboard.press("Tab");
  assert.equal(await focused(), "Messages");
});

testPage("the theme follows the system until one is chosen", async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await page.goto("/");
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await press(page, "Switch theme");
  await page.reload();
  assert.equal(await background(), light);
});

testPage("the map follows a move and the loss of a broker", async (page) => {
  await page.goto("/#/map");
  await eventually(async () => assert.equal((await get("/cluster/partitions?unsettled=true")).total, 0));
  const { partitions } = await get("/cluster/partitions?topic=payments");
  const from = partitions[0].leader;
  const to = brokers.findIndex(({ name }) => partitions[0].replicas.every(({ broker }) => broker !== name));
  const cell = row(page, "payments · 0")
    .getByRole("cell")
    .nth(to + 1);
  assert.equal(await cell.innerText(), "");
  await post(`/topic/partition/move?topic=payments&partition=0&move_from=${from}&move_to=${brokers[to].name}`);
  await sees(cell, /Leader|In sync/);
  await inspect(page, "map");

  process.kill(brokers[2].pid, "SIGKILL");
  await post("/mpub?topic=emails", Buffer.alloc(50_000, "x"));
  await sees(row(page, "emails · 0").getByRole("cell").nth(3), "Down");
  await inspect(page, "map-degraded");
  await follow(page, "Overview");
  await sees(page, "Out of reach: nsqd-2");
  await inspect(page, "overview-degraded");
});

testPage("long lists are paged", async (page) => {
  // Or a new topic could be placed on the dead broker.
  await eventually(async () => assert.equal((await get("/cluster/overview")).brokers[2].live, false));
  await Promise.all(
    Array.from({ length: 60 }, (_, number) => createTopic(`tenant-${100 + number}`, [], "replicator=1")),
  );
  await page.goto("/#/topics?search=tenant");
  await sees(page, "1–50 of 60");
  await follow(page, "Next");
  await sees(page, "tenant-159");
  await eventually(async () => assert.equal(await page.getByRole("row").count(), 11));
  await inspect(page, "topics-paged");
});

testPage("when its broker goes, the page says that its figures are old", async (page) => {
  await page.goto(`http://${brokers[1].http}/`);
  await sees(page, "as seen by nsqd-1");
  process.kill(brokers[1].pid, "SIGKILL");
  await sees(page, "These figures are out of date");
  await inspect(page, "overview-stale");
});
