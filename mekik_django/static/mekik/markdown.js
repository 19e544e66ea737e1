/**
 * Common Markdown to DOM nodes. No HTML is parsed, so HTML in the source shows as text. An image
 * becomes a link: loading a URL that a model chose could leak the conversation to its host.
 */

import { h, link } from "./dom.js";

const MAX_DEPTH = 8;
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +(?=\S)/;
const DIVIDER_CELL = /^:?-+:?$/;

// Spans are bounded so that a long run of unclosed markers cannot take quadratic time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-\/:-@\[-`\{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>(?!`)/,
    /!?\[(?<label>[^\[\]]{0,500})\]\((?<url>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: +"[^"]{0,200}")?\)/,
    /<(?<angled>https?:\/\/[^\s<>]{1,2000})>/,
    /(?<bare>https?:\/\/(?:[^\s<>()]|\([^\s<>()]{0,200}\)){1,2000}(?<![.,;:!?'"*_~]))/,
    /\*\*\*(?<both>[^\s*].{0,999}?)(?<!\s)\*\*\*/,
    /\*\*(?<strong>[^\s*].{0,999}?)(?<!\s)\*\*(?!\*)/,
    /(?<![\p{L}\p{N}_])__(?<strong2>[^\s_].{0,999}?)(?<!\s)__(?![\p{L}\p{N}])/u,
    /\*(?<em>[^\s*](?:[^*]|\*\*[^*]{1,200}\*\*){0,999}?)(?<!\s)\*(?!\*)/,
    /(?<![\p{L}\p{N}_])_(?<em2>[^\s_][^_]{0,999}?)(?<!\s)_(?![\p{L}\p{N}])/u,
    /~~(?<struck>[^\s~].{0,999}?)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gu",
);

function span(found, depth) {
  const inner = (source) => inline(source, depth + 1);
  const address = found.angled ?? found.bare;
  if (found.escaped) return found.escaped;
  if (found.code) return h("code", null, found.code);
  if (found.url) return link(found.url, found.label.includes("://") ? found.label : inner(found.label || found.url));
  if (address) return link(address, address);
  if (found.both) return h("strong", null, h("em", null, inner(found.both)));
  if (found.struck) return h("del", null, inner(found.struck));
  if (found.em ?? found.em2) return h("em", null, inner(found.em ?? found.em2));
  return h("strong", null, inner(found.strong ?? found.strong2));
}

function inline(source, depth = 0) {
  if (depth > MAX_DEPTH) return [source];
  const nodes = [];
  let end = 0;
  for (const match of source.matchAll(INLINE)) {
    nodes.push(source.slice(end, match.index), span(match.groups, depth));
    end = match.index + match[0].length;
  }
  return [...nodes, source.slice(end)];
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim());
}

const startsTable = (lines, at) =>
  lines[at].includes("|") &&
  lines[at + 1]?.includes("|") &&
  cells(lines[at + 1]).every((cell) => DIVIDER_CELL.test(cell));

function table([head, divider, ...rows]) {
  const align = cells(divider).map((cell) => (cell.endsWith(":") ? (cell[0] === ":" ? "center" : "end") : "start"));
  const cell = (tag) => (value, at) => h(tag, { style: { "text-align": align[at] ?? "start" } }, inline(value));
  const row = (tag) => (line) => h("tr", null, cells(line).map(cell(tag)));
  const body = h("tbody", null, rows.map(row("td")));
  return h("div.scroll", null, h("table", null, h("thead", null, row("th")(head)), body));
}

const indentOf = (line) => line.length - line.trimStart().length;

/** Read the list that starts at `start`; returns it and the index of the next line. */
function readList(lines, start, depth) {
  const [, { length: indent }, marker] = lines[start].match(ITEM);
  const ordered = marker.length > 1;
  const items = [];
  let width = 0;
  let at = start;
  for (; at < lines.length; at++) {
    const line = lines[at];
    const item = line.match(ITEM);
    if (item && item[1].length <= indent + 1 && item[2].length > 1 === ordered) {
      width = item[0].length;
      items.push([line.slice(width)]);
    } else if (!line.trim() || indentOf(line) > indent + 1) {
      items.at(-1).push(line.slice(Math.min(width, indentOf(line))));
    } else break;
  }
  const children = items.map((item) => h("li", null, blocks(item, depth + 1)));
  return [ordered ? h("ol", { start: parseInt(marker, 10) }, children) : h("ul", null, children), at];
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", null, lines.join("\n"))];
  const nodes = [];
  let at = 0;
  const take = (belongs, least = 0) => {
    const start = at;
    for (at += least; at < lines.length && belongs(lines[at]); at++);
    return lines.slice(start, at);
  };
  const isPlain = (line) =>
    line.trim() && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((block) => block.test(line)) && !startsTable(lines, at);
  while (at < lines.length) {
    const line = lines[at];
    if (!line.trim()) at++;
    else if (FENCE.test(line)) {
      const fence = line.match(FENCE)[1];
      const code = take((next) => !next.trim().startsWith(fence), 1).slice(1);
      nodes.push(h("pre", null, h("code", null, code.join("\n"))));
      at++;
    } else if (HEADING.test(line)) {
      const [, marks, title] = lines[at++].match(HEADING);
      nodes.push(h(`h${Math.min(marks.length + 2, 6)}`, null, inline(title)));
    } else if (RULE.test(line)) {
      nodes.push(h("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = take((next) => QUOTE.test(next)).map((next) => next.replace(QUOTE, ""));
      nodes.push(h("blockquote", null, blocks(quoted, depth + 1)));
    } else if (ITEM.test(line)) {
      const [element, next] = readList(lines, at, depth);
      nodes.push(element);
      at = next;
    } else if (startsTable(lines, at)) nodes.push(table(take((next) => next.includes("|"), 2)));
    else nodes.push(h("p", { dir: "auto" }, inline(take(isPlain, 1).join("\n"))));
  }
  return nodes;
}

export function markdown(source) {
  const lines = source.split(/\r\n?|\n/).map((line) => line.replace(/^\t+/, (tabs) => "    ".repeat(tabs.length)));
  return h("div.markdown", null, blocks(lines, 0));
}
