import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "**/.venv/", "sdk/typescript/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["**/*.mjs", "eslint.config.js"], languageOptions: { globals: globals.nodeBuiltin } },
  { files: ["**/*.mjs"], languageOptions: { globals: { process: "readonly", Buffer: "readonly" } } },
  { files: ["**/*.cjs"], languageOptions: { globals: globals.node } },
  { files: ["crates/server/src/dashboard/**/*.js"], languageOptions: { globals: globals.browser } },
];
