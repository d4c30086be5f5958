// Fields, and the bars of them that choose what a view shows.

import { refresh } from "../data/poll.js";
import { address, amendAddress } from "./address.js";
import { fieldsOf } from "./dialog.js";
import { h } from "./dom.js";

const TYPING_PAUSE_MS = 200;

/** @param {string} label @param {import("./dom.js").Attributes} attributes */
export const field = (label, attributes) =>
  h("label", { class: "field" }, label, h("input", { autocomplete: "off", spellcheck: "false", ...attributes }));

/** @param {string} label @param {string} name @param {string | undefined} chosen @param {[string, string][]} options */
export function choice(label, name, chosen, options) {
  const listed = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("label", { class: "field" }, label, h("select", { name }, listed));
}

/** It changes `query` as the reader types. @param {Record<string, string>} query @param {Child[]} fields */
export function filters(query, ...fields) {
  let timer = 0;
  const apply = () => {
    if (!form.isConnected) return;
    Object.assign(query, fieldsOf(form), { offset: "" });
    amendAddress(query);
    refresh();
  };
  const form = h("form", { class: "toolbar", role: "search", onsubmit: (event) => event.preventDefault() }, fields);
  form.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE_MS);
  };
  return form;
}

/** It goes to the address of its fields when it is sent. @param {string} view @param {string} verb @param {Child[]} fields */
export function lookup(view, verb, ...fields) {
  const form = h("form", { class: "toolbar" }, fields, h("button", { class: "button primary" }, verb));
  form.onsubmit = (event) => {
    event.preventDefault();
    const to = address(view, fieldsOf(form));
    if (to === location.hash) refresh();
    else location.hash = to;
  };
  return form;
}
