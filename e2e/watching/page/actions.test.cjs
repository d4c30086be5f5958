// Each action, checked against the brokers.

const assert = require("node:assert/strict");

const { enterToken, inspect, press, sees, testPage } = require("./browser.cjs");
const { awaitChannel, consume, createTopic, get, post } = require("./cluster.cjs");

const CHANNEL = "/#/channel?topic=orders&channel=billing";
const awaitBilling = (wanted) => awaitChannel("orders", "billing", wanted);

async function openAsAdmin(page, path) {
  await page.goto(path);
  await press(page, "Admin token");
  await enterToken(page);
}

testPage("pausing asks for the token, and does nothing without it", async (page) => {
  await createTopic("orders", ["billing"], "partition_num=2");
  await post("/mpub?topic=orders", "a\nb\nc");
  await page.goto(CHANNEL);
  await press(page, "Pause");
  await press(page, "Cancel");
  await sees(page, "Nothing was changed");
  await awaitBilling({ paused: false });

  await press(page, "Pause");
  await enterToken(page);
  await awaitBilling({ paused: true });
  await press(page, "Resume");
  await awaitBilling({ paused: false });

  await press(page, "Forget the token");
  await press(page, "Pause");
  await page.getByRole("dialog", { name: "Admin token" }).waitFor();
});

testPage("emptying needs the channel's name, and seeking brings the messages back", async (page) => {
  await openAsAdmin(page, CHANNEL);
  const dialog = page.getByRole("dialog");
  await press(page, "Empty");
  await page.keyboard.type("orders\n");
  await sees(dialog, "not the channel's name");
  await awaitBilling({ depth: 3 });
  await inspect(page, "empty-dialog");
  await dialog.getByRole("textbox").fill("billing");
  await press(dialog, "Empty");
  await sees(page, "Emptied billing");
  await awaitBilling({ depth: 0 });

  await press(page, "Seek");
  await inspect(page, "seek-dialog");
  await press(dialog, "Seek");
  await dialog.waitFor({ state: "detached" });
  await awaitBilling({ depth: 3 });

  await press(page, "Seek");
  await dialog.getByRole("combobox").selectOption("end");
  await press(dialog, "Seek");
  await awaitBilling({ depth: 0 });
});

testPage("a topic is paused, emptied and traced", async (page) => {
  const topic = async () => (await get("/cluster/topics?topic=orders")).topics[0];
  await openAsAdmin(page, "/#/topic?topic=orders");
  await press(page, "Trace all");
  await sees(page, "Stop tracing");
  await press(page, "Pause");
  await sees(page, "Paused orders");
  await post("/pub?topic=orders", "held");
  assert.partialDeepStrictEqual(await topic(), { traced: true, paused: true, held: 1 });
  await press(page, "Empty");
  await page.keyboard.type("orders\n");
  await sees(page, "Emptied orders");
  await press(page, "Resume");
  await sees(page, "Resumed orders");
  assert.partialDeepStrictEqual(await topic(), { paused: false, depth: 0 });
});

testPage("dead letters go back to their channel", async (page) => {
  let mended = false;
  await createTopic("payments", ["ledger"]);
  await post("/channel/config?topic=payments&channel=ledger&max_attempts=1&dead_letter_topic=dead");
  await consume("payments", "ledger", (message) => (mended ? message.finish() : message.requeue(0, false)));
  await post("/mpub?topic=payments", "first\nsecond\nthird");
  await awaitChannel("payments", "ledger", { dead_letter_count: 3 });
  mended = true;

  await openAsAdmin(page, "/#/dead-letters?topic=dead");
  await sees(page, "third");
  await press(page, "Redrive");
  await page.getByLabel("At most").fill("2");
  await press(page.getByRole("dialog"), "Redrive");
  await sees(page, "Sent back 2 messages");
  await awaitChannel("payments", "ledger", { message_count: 5, finished_count: 5, dead_letter_count: 3 });
  await page.locator("summary").nth(1).waitFor({ state: "detached" });
  assert.equal(await page.locator("summary").count(), 1);
});
