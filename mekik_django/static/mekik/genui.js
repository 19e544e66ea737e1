/** The built-in GenUI components. Each is `(props, context) => Node` and takes any props without throwing. */

import { chart } from "./chart.js";
import { clamp, formatNumber, h, icon, image, isObject, list, oneOf, optional, records, t, text } from "./dom.js";
import { form } from "./form.js";

/**
 * A row of `{label, value?}` buttons. With `once`, it is disabled when the server stores the customer's next message.
 */
export function choices(items, context, { once = false } = {}) {
  const button = ({ label, value }) => {
    const onclick = ({ currentTarget: { parentElement: row } }) => {
      if (context.choose(value ?? label) && once && !context.pause) row.disabled = true;
    };
    return h("button.button", { type: "button", value: text(value ?? label), onclick }, text(label ?? value));
  };
  const buttons = records(items, "label").map(button);
  return buttons.length ? h("fieldset.choices", { "data-once": once && !context.pause }, buttons) : null;
}

/**
 * The server has stored a message of these `words`. Disable the `once` rows above it, and mark the button that sent it.
 */
export function spendChoices(root, words) {
  const rows = [...root.querySelectorAll("[data-once]")];
  const chosen = rows.flatMap((row) => [...row.children]).findLast(({ value }) => value === words);
  chosen?.classList.add("chosen");
  for (const row of rows) {
    row.disabled = true;
    delete row.dataset.once;
  }
}

/** A message was refused, so the row that sent it may be used again. */
export function reopenChoices(root) {
  for (const row of root.querySelectorAll("[data-once]")) row.disabled = false;
}

export function card({ title, description, image: picture, actions }, context) {
  const body = [optional("h3.title", title), optional("p.muted", description), choices(actions, context)];
  return h("article.card.picture-card", null, image(picture, ""), h("div.body", null, body));
}

const ALERT_ICONS = { info: "info", success: "check", warning: "warning", error: "warning" };

function alert({ message, variant, title, icon: symbol }) {
  const tone = oneOf(variant, Object.keys(ALERT_ICONS));
  return h(
    "div.alert",
    { "data-tone": tone },
    optional("span.symbol", symbol) ?? icon(ALERT_ICONS[tone]),
    h("div", null, optional("p.title", title), optional("p", message)),
  );
}

function itemList({ items, title, ordered }) {
  const item = ({ text: main, icon: symbol, secondary }, index) =>
    h(
      "li",
      null,
      h("span.marker", { "aria-hidden": "true" }, ordered ? index + 1 : text(symbol) || "•"),
      h("div", null, optional("p", main), optional("p.muted", secondary)),
    );
  const rows = h(ordered ? "ol.items" : "ul.items", null, records(items, "text").map(item));
  return h("div.card", null, optional("h3.title", title), rows);
}

/** Columns are names or `{key, label}`; rows are lists, or objects read by those keys. */
export function table({ columns, rows, title }) {
  const named = list(columns).length ? columns : Object.keys(list(rows).find(isObject) ?? {});
  const heads = records(named, "key").map(({ key, label }) => ({ key: text(key ?? label), label: label ?? key }));
  const cellsOf = (row) => {
    if (!isObject(row)) return Array.isArray(row) ? row : [row];
    return heads.some(({ key }) => Object.hasOwn(row, key)) ? heads.map(({ key }) => row[key]) : Object.values(row);
  };
  const body = list(rows).map(cellsOf);
  const isNumber = (value) => /^[-+−]?\p{Sc}?\d[\d.,]*\s?[%\p{Sc}]?$/u.test(text(value));
  const numeric = heads.map((_, at) => body.length > 0 && body.every((row) => row[at] == null || isNumber(row[at])));
  const cell = (tag) => (value, at) => h(numeric[at] ? `${tag}.number` : tag, null, text(value));
  const grid = h(
    "table",
    null,
    h("thead", null, h("tr", null, heads.map(({ label }) => label).map(cell("th")))),
    h(
      "tbody",
      null,
      body.map((row) => h("tr", null, row.map(cell("td")))),
    ),
  );
  return h("div.card.table-card", null, optional("h3.title", title), h("div.scroll", null, grid));
}

function rating({ title, maxStars, readonly, value }, context) {
  const most = Math.round(clamp(maxStars || 5, 1, 20));
  const label = (count) => t("%(count)s of %(most)s stars", { count, most });
  let accepted = null;
  const stars = Array.from({ length: most }, (_, index) => {
    if (readonly) return h("span.star", null, icon("star"));
    const payload = { rating: index + 1 };
    const onclick = () => payload.rating !== accepted && context.submit("rating_submit", payload, payload);
    return h("button.star", { type: "button", "aria-label": label(index + 1), onclick }, icon("star"));
  });
  function light(count) {
    stars.forEach((star, index) => {
      star.classList.toggle("lit", index < count);
      if (!readonly) star.setAttribute("aria-pressed", String(index + 1 === count));
    });
  }
  const given = clamp(context.answer?.rating ?? value, 0, most);
  light(Math.round(given));
  const role = readonly ? { role: "img", "aria-label": label(given) } : { role: "group", "aria-label": title };
  const listeners = {
    "onmekik-accepted": ({ detail }) => light((accepted = Math.round(clamp(detail?.rating, 0, most)))),
    "onmekik-asked-again": () => (accepted = null),
  };
  return h("div.card", listeners, optional("h3.title", title), h("div.stars", role, stars));
}

function progress({ value, label, caption, variant }) {
  const percent = clamp(value, 0, 100);
  const bar = { role: "progressbar", "aria-valuenow": percent, "aria-label": text(label) || t("Progress") };
  return h(
    "div.card",
    { "data-tone": oneOf(variant, ["default", "success", "warning", "error"]) },
    h(
      "div.spread",
      null,
      h("p.title", null, text(label)),
      h("p.muted", null, formatNumber(percent / 100, { style: "percent" })),
    ),
    h("div.track", bar, h("div", { style: { width: `${percent}%` } })),
    optional("p.muted", caption),
  );
}

// A date input fires `change` at every digit that is typed, so the date is only sent by a button.
function datePicker({ label, min, max, value, disabled }, context) {
  const field = { name: "date", type: "date", label: label ?? t("Date"), required: true, min, max, value, disabled };
  const submit = (_, ...values) => context.submit("date_select", ...values);
  const element = form({ fields: [field], buttonText: t("Choose") }, { ...context, submit });
  element.querySelector("button").disabled = Boolean(disabled);
  return element;
}

function steps({ steps: given }) {
  const names = { pending: t("Pending"), active: t("In progress"), done: t("Done") };
  const step = ({ label, status, description }) => {
    const state = oneOf(status, Object.keys(names));
    return h(
      "li",
      { "data-status": state, "aria-current": state === "active" && "step" },
      h("span.bead", { role: "img", "aria-label": names[state] }, state === "done" && icon("check")),
      h("div", null, optional("p", label), optional("p.muted", description)),
    );
  };
  return h("ol.card.steps", null, records(given, "label").map(step));
}

function gallery({ images, columns }) {
  const figure = ({ src, alt, caption }) => h("figure", null, image(src, alt), optional("figcaption.muted", caption));
  const style = { "--columns": Math.round(clamp(columns || 3, 1, 6)) };
  return h("div.gallery", { style }, records(images, "src").map(figure));
}

export const GENUI = {
  "genui-text": ({ content }, { markdown }) => h("div.bubble", null, markdown(content)),
  "genui-card": card,
  "genui-form": form,
  "genui-alert": alert,
  "genui-quick-replies": ({ items, label }, context) =>
    h("div.stack", null, optional("p.muted", label), choices(items, context, { once: true })),
  "genui-list": itemList,
  "genui-table": table,
  "genui-rating": rating,
  "genui-progress": progress,
  "genui-date-picker": datePicker,
  "genui-chart": chart,
  "genui-steps": steps,
  "genui-image-gallery": gallery,
};
