// Chromium, watched for errors and for requests that leave the broker.
//
// SCREENSHOTS=DIRECTORY keeps a picture of each view. PAGE_FROM_SOURCE=1 takes the page's scripts
// and styles from the source tree, so that a built test can try a change without a new nsqd.

const assert = require("node:assert/strict");
const { join } = require("node:path");
const { after, test } = require("node:test");

const { chromium } = require("playwright-core");

const { PATIENCE_MS, brokers, origin, token } = require("./cluster.cjs");

const SOURCE = join(__dirname, "../../../broker/nsqd");
const WINDOWS = { wide: { width: 1280, height: 800 }, narrow: { width: 390, height: 800 } };

// Names under .test lead to the first broker's address. No other name leads anywhere.
const address = brokers[0].http.split(":")[0];
const launched = chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    "--disable-gpu",
    "--disable-quic",
    `--host-resolver-rules=MAP *.test ${address}, MAP * ~NOTFOUND, EXCLUDE 127.*`,
  ],
});

after(async () => (await launched).close());

async function newPage() {
  const page = await (await launched).newPage({ viewport: WINDOWS.wide, baseURL: origin });
  page.setDefaultTimeout(PATIENCE_MS);
  if (process.env.PAGE_FROM_SOURCE) {
    await page.route("**/page/**", (route) =>
      route.fulfill({ path: join(SOURCE, new URL(route.request().url()).pathname) }),
    );
  }
  return page;
}

/** A test with a tab of its own, in which nothing may go wrong unseen. */
function testPage(name, steps) {
  test(name, async () => {
    const [page, faults] = [await newPage(), []];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("request", (request) => {
      const url = request.url();
      if (!url.startsWith("data:") && !brokers.some(({ http }) => url.startsWith(`http://${http}/`))) faults.push(url);
    });
    page.on("console", (line) => {
      // Refusals are part of the tests.
      if (line.type() === "error" && !line.text().startsWith("Failed to load resource")) faults.push(line.text());
    });
    try {
      await steps(page);
    } catch (error) {
      throw new Error(`${faults.join("\n")}\nThe page says:\n${await page.locator("body").innerText()}`, {
        cause: error,
      });
    } finally {
      await page.close();
    }
    assert.deepEqual(faults, []);
  });
}

/** Waits until `scope` shows the text. */
const sees = (scope, text) => scope.getByText(text).first().waitFor();

const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();

const row = (page, text) => page.getByRole("row").filter({ hasText: text });

async function enterToken(page, text = token) {
  const dialog = page.getByRole("dialog", { name: "Admin token" });
  await dialog.getByLabel("Token").fill(text);
  await press(dialog, "Unlock");
  if (text === token) await dialog.waitFor({ state: "detached" });
}

/** Checks that the view fits both windows. */
async function inspect(page, name) {
  for (const [size, window] of Object.entries(WINDOWS).reverse()) {
    await page.setViewportSize(window);
    assert.ok(
      (await page.evaluate(() => document.documentElement.scrollWidth)) <= window.width,
      `${name} overflows when ${size}`,
    );
    for (const colorScheme of process.env.SCREENSHOTS ? ["dark", "light"] : []) {
      await page.emulateMedia({ colorScheme });
      const path = join(process.env.SCREENSHOTS, `${name}-${size}-${colorScheme}.png`);
      await page.screenshot({ path, fullPage: true, animations: "disabled" });
    }
  }
}

module.exports = { address, enterToken, inspect, newPage, press, row, sees, testPage };
