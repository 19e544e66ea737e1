/**
 * Four components beyond the protocol's, which docs/widget.md offers to every project: `order-card`, `approval-form`,
 * `data-table` and `weather-card`. A page may register its own under these names.
 */

import { formatNumber, h, icon, isObject, language, optional, records, t, text } from "./dom.js";
import { choices, table } from "./genui.js";

function humanise(key) {
  const spaced = key
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .replace(/_/g, " ")
    .toLowerCase();
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

/** An object's entries as a definition list, so that a prop nobody planned for is still seen. */
export function facts(values) {
  const show = (value) => (Array.isArray(value) ? value.map(text).join(", ") : text(value));
  const entries = Object.entries(isObject(values) ? values : {}).filter(([, value]) => show(value));
  const pair = ([key, value]) => [h("dt", null, humanise(key)), h("dd", { dir: "auto" }, show(value))];
  return entries.length ? h("dl.facts", null, entries.map(pair)) : null;
}

// The amount is not rounded to the currency's usual digits, because somebody may be approving exactly this amount.
const money = (amount, currency) =>
  formatNumber(amount, {
    ...(currency ? { style: "currency", currency } : { minimumFractionDigits: 2 }),
    maximumFractionDigits: 8,
  });

const orderName = (id) => text(id) && t("Order %(id)s", { id });

const STATUS_TONES = new Map([
  ["delivered", "success"],
  ["paid", "success"],
  ["refunded", "info"],
  ["cancelled", "error"],
]);

function orderCard({ id, item, total, currency, status, ...rest }) {
  const tone = STATUS_TONES.get(text(status).toLowerCase()) ?? "default";
  const summary = h(
    "div.summary",
    null,
    h("span.badge-icon", null, icon("box")),
    h("div", null, optional("h3.title", item), optional("p.muted", orderName(id))),
    h("div.end", { "data-tone": tone }, optional("p.title", money(total, currency)), optional("span.pill", status)),
  );
  return h("article.card.order", null, summary, facts(rest));
}

function approvalForm({ orderId, item, amount, currency, ...rest }, context) {
  const decisions = [
    { label: t("Approve"), value: { approved: true } },
    { label: t("Reject"), value: { approved: false } },
  ];
  const about = [text(item), orderName(orderId)].filter(Boolean).join(" · ");
  const needsButtons = context.pause && !context.pause.actions?.length && !context.pause.event;
  return h(
    "div.card.approval",
    null,
    h("div", null, optional("p.amount", money(amount, currency)), optional("p.muted", about)),
    facts(rest),
    needsButtons && choices(decisions, context),
  );
}

const SKIES = { storm: /thunder|storm/i, snow: /snow|sleet/i, rain: /rain|drizzle|shower/i, sun: /clear|sun/i };
const skyIcon = (condition) => icon(Object.keys(SKIES).find((sky) => SKIES[sky].test(text(condition))) ?? "cloud");

function degrees(value, unit = "") {
  if (!text(value)) return "";
  const scale = text(unit)
    .replace("°", "")
    .replace(/^(c)elsius$|^(f)ahrenheit$/i, "$1$2");
  return `${formatNumber(value, { maximumFractionDigits: 0 })}°${scale.length === 1 ? scale.toUpperCase() : scale}`;
}

function weekday(date) {
  const day = new Date(`${text(date)}T12:00`);
  if (!/^\d{4}-\d\d-\d\d$/.test(text(date)) || Number.isNaN(day.getTime())) return text(date);
  return day.toLocaleDateString(language(), { weekday: "short" });
}

function weatherCard({ city, country, temperature, unit, condition, wind, days }) {
  const day = ({ date, min, max, condition: sky }) =>
    h(
      "li",
      null,
      h("span", null, weekday(date)),
      h("span", { role: "img", "aria-label": text(sky), title: text(sky) }, skyIcon(sky)),
      h("span", null, h("strong", null, degrees(max)), " ", degrees(min)),
    );
  const place = [city, country].map(text).filter(Boolean).join(", ");
  const now = [text(condition), text(wind) && t("Wind %(speed)s", { speed: wind })].filter(Boolean).join(" · ");
  const forecast = records(days, "date").map(day);
  const reading = [optional("h3.title", place), optional("p.amount", degrees(temperature, unit)), optional("p", now)];
  return h(
    "article.card.weather",
    null,
    h("div.spread", null, h("div", null, reading), skyIcon(condition)),
    forecast.length > 0 && h("ul.days", null, forecast),
  );
}

export const CARDS = {
  "order-card": orderCard,
  "approval-form": approvalForm,
  "data-table": table,
  "weather-card": weatherCard,
};
