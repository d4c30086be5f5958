// Questions that must be answered first, and short reports of what was done.

import { h } from "./dom.js";
import { notice } from "./parts.js";

const TOAST_MS = 6000;

/**
 * Stays open, with the error, until `submit` succeeds or the reader gives up.
 * @param {{ title: string, body: Child, verb: string, danger?: boolean,
 *   submit: (fields: Record<string, string>) => Promise<unknown> }} question
 * @returns {Promise<boolean>} Whether it succeeded.
 */
export function ask({ title, body, verb, danger, submit }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const dialog = h("dialog", { "aria-label": title });
  const confirm = h("button", { class: `button ${danger ? "danger" : "primary"}` }, verb);
  const cancel = h("button", { class: "button", type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form", {}, h("h2", {}, title), body, problem, h("footer", {}, cancel, confirm));
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(fieldsOf(form));
      dialog.close("done");
    } catch (error) {
      const why = error instanceof Error ? error.message : String(error);
      if (dialog.open) problem.textContent = why;
      else toast("bad", why);
      confirm.disabled = false;
    }
  };
  dialog.append(form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    };
  });
}

/** @param {HTMLFormElement} form */
export const fieldsOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));

const toasts = h("div", { class: "toasts", role: "status" });
document.body.append(toasts);

/** @param {Tone} tone @param {string} text */
export function toast(tone, text) {
  const report = toasts.appendChild(notice(tone, text));
  setTimeout(() => report.remove(), TOAST_MS);
}
