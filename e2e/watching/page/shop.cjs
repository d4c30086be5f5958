// A small shop's traffic: one channel keeps up, one is abandoned, one is paused and one fails.

const { awaitChannel, consume, createTopic, post } = require("./cluster.cjs");

const TRACE_ID = "18446744073709551615";

let lastOrder = 1000;
const order = () =>
  JSON.stringify({ order: ++lastOrder, customer: `c-${lastOrder % 97}`, cents: 100 + ((lastOrder * 7919) % 9000) });
const orders = (count) => Array.from({ length: count }, order).join("\n");

/** Returns a function that stops the publisher. */
async function openShop() {
  await createTopic("orders", ["billing", "analytics", "audit"], "partition_num=3");
  await createTopic("payments", ["ledger"], "partition_num=2&replicator=2");
  await createTopic("emails", []);
  await post("/channel/pause?topic=orders&channel=audit");
  await post("/channel/config?topic=payments&channel=ledger&max_attempts=2&dead_letter_topic=payments-dead");

  for (const clientId of ["billing-7d9f-x2k4q", "billing-7d9f-m8wzt"]) {
    await consume("orders", "billing", (message) => message.finish(), { clientId });
  }
  const book = (message) => (message.body.includes("declined") ? message.requeue(0, false) : message.finish());
  await consume("payments", "ledger", book, { clientId: "ledger-0" });

  await post(`/pubtrace?topic=payments&trace_id=${TRACE_ID}`, '{"payment":9007199254740993,"status":"declined"}');
  await post("/mpub?topic=payments", 'declined: no such card\n{"payment":2,"status":"declined"}\n{"payment":3}');
  await post(
    `/pub_ext?topic=emails&ext=${encodeURIComponent('{"locale":"de"}')}`,
    '{"to":"a@example.com","items":[1,2]}',
  );
  await post("/pub?topic=emails", Buffer.from([0xde, 0xad, 0xbe, 0xef]));
  await post("/pub?topic=emails&defer=3600000", "a reminder");
  await awaitChannel("payments", "ledger", { dead_letter_count: 3 });

  let busy = false;
  const timer = setInterval(async () => {
    if (busy) return;
    busy = true;
    await post(`/mpub?topic=orders&key=${lastOrder}`, orders(Math.round(30 + 12 * Math.sin(Date.now() / 3000))));
    busy = false;
  }, 100);
  return () => clearInterval(timer);
}

module.exports = { TRACE_ID, openShop };
