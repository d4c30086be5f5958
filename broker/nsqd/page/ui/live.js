// A part of a view that is filled from the broker, and says so when it cannot be.

import { Refusal, needsToken } from "../data/api.js";
import { poll } from "../data/poll.js";
import { address } from "./address.js";
import { h, patch } from "./dom.js";
import { button, emptyState, linkButton, notice, panel } from "./parts.js";
import { askForToken } from "./token.js";

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
function explain(error) {
  if (needsToken(error)) {
    const unlock = button("lock", "Enter the token", askForToken, "primary");
    return emptyState("lock", "This needs the admin token", "Only admins may read what messages say.", unlock);
  }
  if (error instanceof Refusal && error.code.endsWith("_NOT_FOUND")) {
    const what = error.code.split("_")[0].toLowerCase();
    const back = linkButton("layers", "All topics", address("topics"));
    return emptyState("search", `There is no such ${what}`, "It may have been deleted.", back);
  }
  return emptyState("alert", error instanceof Refusal ? "The broker refused" : "No answer", describe(error));
}

export function region() {
  const [warning, body] = [h("div", { role: "status" }), h("div", { class: "stack", "aria-busy": "true" })];
  let filled = false;
  return {
    element: h("div", {}, warning, body),
    /** @param {Child} content */
    show(content) {
      filled = true;
      body.removeAttribute("aria-busy");
      body.classList.remove("stale");
      patch(warning, null);
      patch(body, content);
    },
    /** Through an outage the last figures stay, marked as old. @param {unknown} error */
    fail(error) {
      if (filled && !(error instanceof Refusal && error.status < 500)) {
        body.classList.add("stale");
        patch(warning, notice("bad", "These figures are out of date", describe(error)));
      } else {
        this.show(panel(explain(error)));
        filled = false;
      }
    },
  };
}

/** @param {AbortSignal} signal @param {() => Promise<Child>} load @param {boolean} [repeats] */
export function live(signal, load, repeats) {
  const place = region();
  poll(() => load().then(place.show).catch(place.fail.bind(place)), signal, repeats);
  return place.element;
}
