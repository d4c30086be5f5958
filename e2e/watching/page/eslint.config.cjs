const js = require("@eslint/js");

// The last two are for functions that run in the browser.
const names = "Buffer URL __dirname fetch process setInterval clearInterval document getComputedStyle";

module.exports = [
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(names.split(" ").map((name) => [name, "readonly"])) } },
];
