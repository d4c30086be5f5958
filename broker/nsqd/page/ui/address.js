// All that a view shows follows from the address, so any view can be linked to.

import { queryText } from "../data/api.js";

export function currentPlace() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} view @param {Query} query */
export const address = (view, query = {}) => `#/${view}${queryText(query)}`;

/** Changes the address of the view that is shown, without making the view anew. @param {Query} query */
export function amendAddress(query) {
  history.replaceState(null, "", address(currentPlace().view, query));
}
