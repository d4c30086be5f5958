// The frame around all views, and the choice of view by the address.

import { watchCluster } from "./data/cluster.js";
import { currentPlace } from "./ui/address.js";
import { h, patch } from "./ui/dom.js";
import { emptyState } from "./ui/parts.js";
import { sidebar } from "./ui/sidebar.js";
import { channelView } from "./views/channel.js";
import { deadLettersView } from "./views/dead-letters.js";
import { mapView } from "./views/map.js";
import { messagesView } from "./views/messages.js";
import { overviewView } from "./views/overview.js";
import { topicView } from "./views/topic.js";
import { topicsView } from "./views/topics.js";
import { traceView } from "./views/trace.js";

/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["", overviewView],
  ["topics", topicsView],
  ["topic", topicView],
  ["channel", channelView],
  ["map", mapView],
  ["messages", messagesView],
  ["trace", traceView],
  ["dead-letters", deadLettersView],
]);

const main = h("main", { tabindex: -1 });
let shown = new AbortController();

function show() {
  shown.abort();
  shown = new AbortController();
  const { view, query } = currentPlace();
  const missing = () => emptyState("search", "There is no such page", "Choose one from the menu.");
  main.replaceChildren();
  patch(main, (VIEWS.get(view) ?? missing)(query, shown.signal));
  const subject = [query.channel, query.topic].filter(Boolean);
  document.title = [...subject, main.querySelector("h1")?.textContent, "NSQ"]
    .filter((part, index, all) => part && all.indexOf(part) === index)
    .join(" · ");
}

addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.closest("input, select, dialog");
  const field = main.querySelector("input");
  if (event.key === "/" && !typing && field) {
    event.preventDefault();
    field.focus();
  }
});

const skip = h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content");
document.body.append(skip, sidebar(), main);
show();
watchCluster();
