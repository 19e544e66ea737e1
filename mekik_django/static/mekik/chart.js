/** `genui-chart`: bars, lines or a pie in SVG, with the same numbers in a table for screen readers. */

import { formatNumber, h, list, optional, records, svg, text } from "./dom.js";

const WIDTH = 400;
const HEIGHT = 190;
const PLOT = { left: 40, right: WIDTH - 6, top: 10, bottom: HEIGHT - 24 };
const MOST_LABELS = 8;

// CSS.supports accepts any value that holds a var(), so the pattern first limits it to the shape of a plain colour.
const isColor = (value) => /^(#?\w+|(rgb|hsl|oklch)a?\([\w\s.,%/-]*\))$/.test(value) && CSS.supports("color", value);
const colorOf = (index, wanted) => (isColor(text(wanted)) ? wanted : `var(--series-${index % 6})`);
const tip = (...parts) => svg("title", null, parts.filter(Boolean).join(": "));

/** The values for the axis: round numbers that cover the data and zero. */
function ticksFor(values) {
  const low = values.reduce((least, value) => Math.min(least, value), 0);
  const high = values.reduce((most, value) => Math.max(most, value), 0);
  const rough = (high - low || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: count + 1 }, (_, index) => (first + index) * step);
}

function axes(type, labels, series) {
  const ticks = ticksFor(series.flatMap(({ data }) => data));
  const band = (PLOT.right - PLOT.left) / labels.length;
  const x = (index) => PLOT.left + band * (index + 0.5);
  const y = (value) => PLOT.bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (PLOT.bottom - PLOT.top);
  const grid = ticks.map((tick) => [
    svg("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(tick), y2: y(tick) }),
    svg(
      "text",
      { x: PLOT.left - 8, y: y(tick) + 4, "text-anchor": "end" },
      formatNumber(tick, { notation: "compact" }),
    ),
  ]);
  const every = Math.ceil(labels.length / MOST_LABELS);
  const room = Math.floor((band * every) / 6);
  const short = (label) => (label.length > room ? `${label.slice(0, room - 1)}…` : label);
  const names = labels.map(
    (label, at) => at % every === 0 && svg("text", { x: x(at), y: HEIGHT - 6, "text-anchor": "middle" }, short(label)),
  );
  const width = Math.min((band * 0.7) / series.length, 34);
  const bars = ({ data, color, label }, order) =>
    data.map((value, at) => {
      const left = x(at) + width * (order - series.length / 2);
      const box = { x: left, y: Math.min(y(value), y(0)), width: width * 0.9, height: Math.abs(y(value) - y(0)) };
      return svg("rect", { ...box, rx: 3, style: { fill: color } }, tip(label, labels[at], formatNumber(value)));
    });
  const line = ({ data, color, label }) => [
    svg("polyline", { points: data.map((value, at) => `${x(at)},${y(value)}`).join(" "), style: { stroke: color } }),
    data.map((value, at) => {
      const dot = { class: "dot", cx: x(at), cy: y(value), r: 3.5, style: { stroke: color } };
      return svg("circle", dot, tip(label, labels[at], formatNumber(value)));
    }),
  ];
  return [grid, names, series.map(type === "line" ? line : bars)];
}

function pie(labels, data) {
  const total = data.reduce((sum, value) => sum + Math.max(value, 0), 0) || 1;
  let start = 0;
  return data.map((value, at) => {
    const share = (Math.max(value, 0) / total) * 100;
    const ring = { class: "slice", cx: WIDTH / 2, cy: HEIGHT / 2, r: 70, pathLength: 100 };
    const dashes = { "stroke-dasharray": `${share} ${100 - share}`, "stroke-dashoffset": 25 - start };
    start += share;
    return svg("circle", { ...ring, ...dashes, style: { stroke: colorOf(at) } }, tip(labels[at], formatNumber(value)));
  });
}

export function chart({ type, title, labels: given, datasets }) {
  const series = records(datasets, "data").map(({ data, label, color }, index) => ({
    data: list(data).map((value) => (Number.isFinite(Number(value)) ? Number(value) : 0)),
    label: text(label),
    color: colorOf(index, color),
  }));
  const length = Math.max(1, list(given).length, ...series.map(({ data }) => data.length));
  const labels = Array.from({ length }, (_, index) => text(list(given)[index]));
  const keys = type === "pie" ? labels.map((label, index) => ({ label, color: colorOf(index) })) : series;
  const key = ({ label, color }) => label && h("li", null, h("i", { style: { background: color } }), label);
  const marks = type === "pie" ? pie(labels, series[0]?.data ?? []) : axes(type, labels, series);
  const numbers = h(
    "table",
    null,
    h(
      "tr",
      null,
      h("td"),
      labels.map((label) => h("th", { scope: "col" }, label)),
    ),
    series.map(({ label, data }) =>
      h(
        "tr",
        null,
        h("th", { scope: "row" }, label),
        data.map((value) => h("td", null, value)),
      ),
    ),
  );
  return h(
    "figure.card.chart",
    null,
    optional("figcaption.title", title),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": "true" }, marks),
    h("ul.legend", { "aria-hidden": "true" }, keys.map(key)),
    h("div.visually-hidden", null, numbers),
  );
}
