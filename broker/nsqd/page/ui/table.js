import { address } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";

/**
 * `style` is a list of classes: `number` aligns right, and `wide` is left out in a narrow window.
 * @template Row
 * @typedef {[title: Child, style: string, cell: (row: Row) => Child]} Column
 */

/**
 * @template Row
 * @param {Row[]} rows @param {(row: Row) => string} key @param {Column<Row>[]} columns
 */
export function table(rows, key, columns) {
  const titles = columns.map(([title, style]) => h("th", { scope: "col", class: style }, title));
  /** @param {Row} row */
  const line = (row) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(([, style, cell]) => h("td", { class: style }, cell(row))),
    );
  return h(
    "div",
    { class: "scroller" },
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.map(line))),
  );
}

/** The rows that the address asks for. @param {Query} query @param {number} limit */
export function pageOf(query, limit) {
  const offset = Number(query.offset);
  return { offset: Number.isSafeInteger(offset) && offset > 0 ? offset : 0, limit };
}

/** @param {string} view @param {Query} query @param {number} total @param {number} limit */
export function pager(view, query, total, limit) {
  const { offset } = pageOf(query, limit);
  if (total <= limit && offset === 0) return null;
  /** @param {string} label @param {number} to @param {boolean} possible */
  const step = (label, to, possible) =>
    h("a", { class: "button", href: possible && address(view, { ...query, offset: to || null }) }, label);
  const range = `${count(Math.min(offset + 1, total))}–${count(Math.min(offset + limit, total))}`;
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    h("span", {}, `${range} of ${count(total)}`),
    step("Previous", Math.max(Math.min(offset, total) - limit, 0), offset > 0),
    step("Next", offset + limit, offset + limit < total),
  );
}
