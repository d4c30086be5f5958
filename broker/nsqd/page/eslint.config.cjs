const js = require("@eslint/js");

module.exports = [
  js.configs.recommended,
  // tsc knows the browser's names.
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" } },
];
