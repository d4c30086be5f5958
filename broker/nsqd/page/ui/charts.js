// Figures over time. Each drawing is 100 by 100, and the style sheet stretches it.

import { KEPT_MS } from "../data/history.js";
import { h } from "./dom.js";
import { short } from "./format.js";

const SHORTEST_SPAN_MS = 30_000;

/** @typedef {{ label: string, tone: Tone, points: Point[] }} Series */
/** @typedef {{ end: number, span: number, top: number }} Scale */

/** @param {Point[]} points @returns {Scale} */
function scaleOf(points) {
  const times = points.map(([time]) => time);
  const end = Math.max(0, ...times);
  const steps = Math.round((end - Math.min(end, ...times)) / 1000) * 1000;
  const most = Math.max(1.9, ...points.map(([, value]) => value ?? 0)) * 1.05;
  const unit = 10 ** Math.floor(Math.log10(most));
  const top = unit * ([1, 2, 3, 4, 6, 8].find((factor) => factor * unit >= most) ?? 10);
  return { end, span: Math.min(Math.max(steps, SHORTEST_SPAN_MS), KEPT_MS), top };
}

/** A line and the area below it, broken where nothing is known. @param {Point[]} points @param {Scale} scale @param {Tone} tone */
function curve(points, { end, span, top }, tone) {
  /** @type {string[][][]} */
  const runs = [[]];
  for (const [time, value] of points) {
    if (value === null) runs.push([]);
    else runs.at(-1)?.push([100 - (100 * (end - time)) / span, 100 - (100 * value) / top].map((it) => it.toFixed(2)));
  }
  const drawn = runs.filter((run) => run.length);
  const line = drawn.map((run) => `M${run.join("L")}h0`);
  const area = drawn.map((run, index) => `${line[index]}V100H${run[0][0]}Z`);
  return [
    h("path", { class: `area ${tone}`, d: area.join("") }),
    h("path", { class: `line ${tone}`, d: line.join("") }),
  ];
}

/** @param {string} style @param {Child} content */
const canvas = (style, content) =>
  h("svg", { class: style, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, content);

/** @param {Point[]} points @param {Tone} tone */
export const sparkline = (points, tone) => canvas("sparkline", curve(points, scaleOf(points), tone));

/** @param {Series[]} series @param {(value: number | null) => string} format */
export function chart(series, format) {
  const scale = scaleOf(series.flatMap(({ points }) => points));
  const key = series.map(({ label, tone, points }) =>
    h("li", { class: tone }, label, h("b", {}, format(points.at(-1)?.[1] ?? null))),
  );
  const rules = [0, 50, 100].map((y) => h("line", { x1: 0, x2: 100, y1: y, y2: y }));
  // Lines that lie on the axis would only hide each other.
  const drawn = series.filter(({ points }, index) => index === 0 || points.some(([, value]) => value));
  const seconds = scale.span / 1000;
  const start = seconds < 120 ? `${seconds} s ago` : `${short(seconds / 60)} min ago`;
  return h(
    "figure",
    { class: "chart" },
    h("ul", { class: "key" }, key),
    h(
      "div",
      { class: "y-axis", "aria-hidden": "true" },
      [1, 0.5, 0].map((it) => h("span", {}, short(it * scale.top))),
    ),
    canvas("plot", [rules, drawn.map(({ points, tone }) => curve(points, scale, tone)).reverse()]),
    h("div", { class: "x-axis", "aria-hidden": "true" }, h("span", {}, start), h("span", {}, "now")),
  );
}
