// nsqjs behind the line protocol that ../driver.rs describes.

const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const { createInterface } = require("node:readline");

const { Reader, Writer } = require("nsqjs");

function connectionOptions({ tls, snappy, deflate, secret }) {
  const files = tls && {
    ca: readFileSync(tls.ca),
    cert: readFileSync(tls.certificate),
    key: readFileSync(tls.key),
  };
  return { tls: Boolean(tls), ...files, snappy, deflate, authSecret: secret };
}

function reportError(error) {
  console.log("ERROR", JSON.stringify(error.message));
}

async function produce(settings) {
  const [host, port] = settings.nsqd[0].split(":");
  const writer = new Writer(host, Number(port), connectionOptions(settings));
  writer.on("error", reportError);
  writer.connect();
  await once(writer, "ready");

  const decode = (hex) => Buffer.from(hex, "hex");
  const report = (error) => (error ? reportError(error) : console.log("OK"));
  for await (const line of createInterface({ input: process.stdin })) {
    const [verb, ...words] = line.split(" ");
    if (verb === "DPUB") {
      writer.deferPublish(settings.topic, [decode(words[1])], Number(words[0]), report);
    } else {
      // It chooses between PUB and MPUB by the number of bodies.
      writer.publish(settings.topic, words.map(decode), report);
    }
  }
}

async function consume(settings) {
  const reader = new Reader(settings.topic, settings.channel, {
    nsqdTCPAddresses: settings.nsqd,
    lookupdHTTPAddresses: settings.lookupd,
    lookupdPollInterval: 1,
    maxInFlight: 100,
    ...connectionOptions(settings),
  });
  reader.on("error", reportError);
  reader.on("message", (message) => {
    console.log("MESSAGE", message.attempts, message.body.toString("hex"));
    if (message.body.toString().startsWith("retry") && message.attempts === 1) {
      message.touch();
      message.requeue(0, false);
    } else {
      message.finish();
    }
  });
  reader.connect();
  await once(process.stdin.resume(), "end");
}

const [role, settings] = process.argv.slice(2);
const run = { produce, consume }[role];
run(JSON.parse(settings)).then(() => process.exit());
