// The menu, the health light, the token and the theme.

import { hasToken, setToken, tokenEvents } from "../data/api.js";
import { cluster, onCluster } from "../data/cluster.js";
import { address, currentPlace } from "./address.js";
import { h, patch } from "./dom.js";
import { icon } from "./icons.js";
import { askForToken } from "./token.js";

const THEME_KEY = "nsq-theme";

/** @type {[import("./icons.js").Icon, string, ...string[]][]} An icon, a label, and the views under it. */
const MENU = [
  ["pulse", "Overview", ""],
  ["layers", "Topics", "topics", "topic", "channel"],
  ["grid", "Partitions", "map"],
  ["mail", "Messages", "messages"],
  ["route", "Trace", "trace"],
  ["tray", "Dead letters", "dead-letters"],
];

/** @type {Record<Overview["health"], [Tone, string]>} */
export const HEALTH = {
  ok: ["good", "Healthy"],
  degraded: ["warn", "Degraded"],
  unavailable: ["bad", "Unavailable"],
};

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME_KEY, dataset.theme);
}

function light() {
  const overview = cluster.reading?.overview;
  const [tone, text] = cluster.error
    ? ["bad", "No answer"]
    : overview
      ? HEALTH[overview.health]
      : ["plain", "Connecting"];
  return h("span", { class: `light ${tone}`, role: "status" }, text);
}

/** @param {import("./icons.js").Icon} picture @param {string} label @param {() => unknown} onclick */
const tool = (picture, label, onclick) =>
  h("button", { class: "item", title: label, "aria-label": label, onclick }, icon(picture), h("span", {}, label));

function contents() {
  const { view } = currentPlace();
  const links = MENU.map(([picture, label, ...views]) =>
    h(
      "a",
      { class: "item", href: address(views[0]), "aria-current": views.includes(view) && "page" },
      icon(picture),
      label,
    ),
  );
  return [
    h("div", { class: "brand" }, h("img", { src: "page/logo.svg", alt: "" }), h("div", {}, h("b", {}, "NSQ"), light())),
    h("nav", { "aria-label": "Views" }, links),
    h(
      "div",
      { class: "tools" },
      hasToken() ? tool("unlock", "Forget the token", () => setToken(null)) : tool("lock", "Admin token", askForToken),
      tool("contrast", "Switch theme", switchTheme),
    ),
  ];
}

export function sidebar() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
  const element = h("aside", { class: "sidebar" });
  const draw = () => patch(element, contents());
  onCluster(draw);
  addEventListener("hashchange", draw);
  tokenEvents.addEventListener("change", draw);
  return element;
}
