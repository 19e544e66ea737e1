/** Tool calls and skill loads, as one line each. */

import { h, icon, oneOf, t, text } from "./dom.js";

const ICONS = { running: "spinner", completed: "check", error: "cross", stopped: "dash" };

function detail(label, value) {
  if (value === undefined) return null;
  return [
    h("p.muted", null, label),
    h("pre", null, typeof value === "string" ? value : JSON.stringify(value, null, 2)),
  ];
}

export function toolTrace({ name, status, params, result, error }, open) {
  const state = oneOf(status, Object.keys(ICONS));
  const label = { running: t("In progress"), completed: t("Done"), error: t("Failed"), stopped: t("Stopped") }[state];
  const details = [detail(t("Input"), params), detail(t("Result"), result), detail(t("Error"), error)];
  return h(
    "details.trace",
    { "data-status": state, open },
    h("summary", null, icon(ICONS[state]), h("code", null, text(name)), h("span", null, label), icon("chevron")),
    details.some(Boolean) && h("div.trace-body", null, details),
  );
}

/** A call that waits for approval, and so has no status yet. */
export function heldCall(name, params) {
  return h(
    "details.trace",
    null,
    h("summary", null, h("code", null, name), icon("chevron")),
    h("div.trace-body", null, detail(t("Input"), params)),
  );
}

export function skillTrace({ name, status, error }) {
  const failed = status === "error";
  const label = failed ? text(error) || t("Failed") : t("Skill loaded");
  const line = [icon(failed ? "cross" : "spark"), h("code", null, text(name)), h("span", null, label)];
  return h("p.trace.skill", { "data-status": failed ? "error" : "loaded" }, line);
}
