/** Tool calls and skill loads, as one line each, and the note that ends a run which was stopped. */

import { h, icon, oneOf, t, text } from "./dom.js";

const ICONS = { running: "spinner", completed: "check", error: "cross", stopped: "dash", "not-run": "dash" };

/** On the wire, a call that a stop cut off or prevented has the status "error", with `stopped` (PROTOCOL.md §3). */
function stateOf({ status, stopped }) {
  if (status === "error" && stopped) return stopped === "before" ? "not-run" : "stopped";
  return oneOf(status, Object.keys(ICONS));
}

function detail(label, value) {
  if (value === undefined) return null;
  return [
    h("p.muted", null, label),
    h("pre", null, typeof value === "string" ? value : JSON.stringify(value, null, 2)),
  ];
}

export function toolTrace(call, open) {
  const { name, params, result, error } = call;
  const state = stateOf(call);
  const label = {
    running: t("In progress"),
    completed: t("Done"),
    error: t("Failed"),
    stopped: t("Stopped"),
    "not-run": t("Not run"),
  }[state];
  const details = [
    detail(t("Input"), params),
    detail(t("Result"), result),
    state === "error" && detail(t("Error"), error),
  ];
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

/**
 * The note under a stopped run, which says what became of its calls. It never says that nothing was done, because the
 * app may hide some calls.
 */
export function stopNote(calls, followsAnAnswer) {
  const sentences = {
    completed: (names) => t("Already done, and not undone: %(names)s", { names }),
    error: (names) => t("Failed: %(names)s", { names }),
    stopped: (names) => t("Cut off, so it may or may not have happened: %(names)s", { names }),
    "not-run": (names) => t("Not run: %(names)s", { names }),
  };
  const lines = Object.entries(sentences).flatMap(([state, sentence]) => {
    const names = calls.filter((call) => stateOf(call) === state).map(({ name }) => text(name));
    return names.length ? [sentence(names.join(", "))] : [];
  });
  if (followsAnAnswer && !calls.length) lines.push(t("No action was reported after the answer."));
  const details = lines.map((line) => h("p", null, line));
  return h("div.stop-note", null, icon("stop"), h("div", null, h("p.title", null, t("This reply was stopped.")), details));
}
