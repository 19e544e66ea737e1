import js from "@eslint/js";
import globals from "globals";

// These were written before there was a linter, and get no pass of their own. Add nothing to the list.
const OLDER_FILES = [
  "demo_project/shop/static/shop/chat.js",
  "mekik_django/static/mekik/{cards,chart,chat,client,conversation,dom,form,genui,inbox,live}.js",
  "mekik_django/static/mekik/{markdown,messages,pause,registry,template,traces,transcript,turn}.js",
];

export default [
  { ignores: [...OLDER_FILES, "**/.*/", "**/site-packages/", "dist/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-unused-vars": ["error", { ignoreRestSiblings: true }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
