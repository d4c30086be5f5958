import { h } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18Z";

/** Strokes on a grid of 24. */
const PATHS = {
  pulse: "M3 12h4l3-7 4 14 3-7h4",
  layers: "m12 4 9 4.5-9 4.5-9-4.5ZM3 12.5l9 4.5 9-4.5M3 16.5l9 4.5 9-4.5",
  grid: "M4 4h6v6H4ZM14 4h6v6h-6ZM4 14h6v6H4ZM14 14h6v6h-6Z",
  mail: "M3 6h18v13H3ZM3 7l9 7 9-7",
  route: "M6 4a2 2 0 1 0 0 4 2 2 0 0 0 0-4ZM6 16a2 2 0 1 0 0 4 2 2 0 0 0 0-4ZM6 8v8M12 6h8M12 12h5M12 18h8",
  tray: "M3 13l3-8h12l3 8v6H3ZM3 13h5l1 3h6l1-3h5",
  lock: "M5 11h14v9H5ZM8 11V8a4 4 0 0 1 8 0v3",
  unlock: "M5 11h14v9H5ZM8 11V8a4 4 0 0 1 7.6-1.7",
  contrast: `${RING}M12 3v18M12 8h7.5M12 12h9M12 16h7.5`,
  check: `${RING}M8 12.5l3 3 5-6`,
  alert: "M12 4 2.5 20h19ZM12 10v4.5M12 17.2v.1",
  info: `${RING}M12 11v5M12 8v.1`,
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14ZM16 16l5 5",
  pause: "M9 5v14M15 5v14",
  play: "M7 5v14l12-7Z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  clock: `${RING}M12 7v5l3 2`,
  back: "M9 5 4 10l5 5M4 10h11a5 5 0 0 1 0 10h-3",
  plug: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0ZM12 17v4",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  h("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
