/**
 * The text of one Markdown block to DOM nodes: emphasis, code, formulas and links.
 *
 * Where CommonMark would swallow characters that a model meant literally, as in `2*3*4` or `j***@a.test`,
 * they are kept. It is one pass, and no pattern reads far ahead twice, so any text takes linear time.
 */

import { h, link } from "./dom.js";

/** How many markers, and how many brackets, may wait for their end. It also limits how deep elements nest. */
const MAX_OPEN = 16;
const ENTITIES = new Map(
  Object.entries({
    ...{ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", ensp: "\u2002", emsp: "\u2003" },
    ...{ ndash: "–", mdash: "—", hellip: "…", bull: "•", middot: "·", laquo: "«", raquo: "»", larr: "←", rarr: "→" },
    ...{ lsquo: "‘", rsquo: "’", ldquo: "“", rdquo: "”", copy: "©", reg: "®", trade: "™", sect: "§", deg: "°" },
    ...{ euro: "€", pound: "£", yen: "¥", cent: "¢", times: "×", divide: "÷", plusmn: "±", le: "≤", ge: "≥", ne: "≠" },
  }),
);

const { raw } = String;
/** Letters of the scripts that put no space after an address. */
const UNSPACED = raw`[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}]`;
const URL_CHARACTER = raw`(?!\*\*|~~)[\w!#$%&'*+,./:;=?@^|~\p{L}\p{M}\p{N}\-]`;
const URL_PIECE = raw`(?:${URL_CHARACTER}|\((?:${URL_CHARACTER}){0,200}\)|\[\w{0,50}\]|\{\w{1,50}\})`;
// Since no space ends an address in those scripts, their letters count as part of it only after a separator such as `/`
// or `=`, or in the title of a wiki's page.
const URL_TAIL = raw`(?=${UNSPACED})(?<=[/=#_+\-]|/wiki/[^/]{1,40})${URL_PIECE}{1,2000}`;
const BARE_URL = raw`(?:https?://|(?<![\w./@\-])www\.)(?:(?!${UNSPACED}|\[\d+\])${URL_PIECE}){1,8000}(?:${URL_TAIL})?`;
const EMAIL = raw`[a-zA-Z\d][\w.+\-]{0,63}@(?:[a-zA-Z\d\-]{1,63}\.){1,8}[a-zA-Z]{2,24}`;

const FORMULAS = [
  raw`\\\((?:(?!\\\()[^]){1,2000}?\\\)`,
  // `\[…\]` around plain words, a number or a link is a pair of escaped brackets, and not a formula.
  raw`\\\[(?![\p{L}\p{N} .,]*\\\])(?:(?!\\\[|\]\((?:http|/))[^]){1,2000}?\\\]`,
  raw`(?<!\$)\$\$(?![$*])[^$]{1,2000}(?<!\*\*)\$\$`,
  // `$…$`, with conditions that keep the text between two prices in one sentence from counting as a formula.
  raw`(?<![\w$])\$(?![\s*)]|[\d.,]+\*\*)[^$\n\x60]{1,500}(?<![\s*(])\$(?![\w$])`,
  raw`(?<![\w$]|\d )\$ (?=[^$\n]{0,500}[\\^_=])[^$\n\x60]{1,500} \$(?! ?\d)`,
];

const TOKEN = new RegExp(
  [
    raw`(?<formula>${FORMULAS.join("|")})`,
    raw`\\(?<escaped>[!-/:-@\[-\x60\{-~\n])`,
    raw`(?<!\x60)(?<ticks>\x60{1,4})(?<code>[^\x60][^]*?)(?<!\x60)\k<ticks>(?!\x60)`,
    raw`(?<openTicks>\x60+)`,
    raw`<(?<angled>(?:https?://|mailto:|tel:)[^\s<>]{1,8000}|${EMAIL})>`,
    raw`(?<lineBreak><[bB][rR] ?/?>)`,
    raw`&(?<entity>[a-z]{2,6}|#\d{1,7}|#[xX][\da-fA-F]{1,6});`,
    raw`(?<address>${BARE_URL}(?<![.,;:!?'*_~|])|(?<![a-zA-Z\d.+*:/\-]|[a-zA-Z\d]_)${EMAIL}|(?<=\s\*+|^\*+)${EMAIL})`,
    raw`(?<literal>(?<=\.)__[a-z]+__|__[a-z]+__(?=\(|\.[a-z]))`,
    raw`\[\^(?<footnote>[^\s\[\]]{1,50})\]`,
    raw`(?<bracket>!?\[|\])`,
    raw`(?<marker>\*+|_+|~+)`,
  ].join("|"),
  "gu",
);
const PARENTHESES = raw`\((?:[^\s()]|\([^\s()]{0,200}\)){0,200}\)`;
const TITLE = raw`\s+(?:"[^\n]{0,300}?"|'[^\n]{0,300}?')`;
const DESTINATION = new RegExp(
  raw`\( ?(?:<([^<>\n]{1,8000})>|((?:[^\s()]|${PARENTHESES}){1,8000}))(?:${TITLE})? ?\)`,
  "y",
);
const REFERENCE = /\[([^[\]]{0,200})\]/y;

export const referenceKey = (label) => label.trim().replace(/\s+/g, " ").toLowerCase();

function entity(name) {
  if (!name.startsWith("#")) return ENTITIES.get(name);
  const code = Number(name.replace("#", "0"));
  return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code) : undefined;
}

function addressLink(address) {
  if (address.startsWith("www.")) return link(`https://${address}`, address);
  return link(/^\w+:/.test(address) ? address : `mailto:${address}`, address);
}

/** Whether a run of `*`, `_` or `~` may start and end emphasis, judged by the text around it. */
function roles(run, before, after) {
  if (run.length > 3 || (run[0] === "~" && run.length !== 2)) return {};
  let opens = /^[^\s)\]},;:]/.test(after);
  // Models often leave a space inside the end of a label: `**Total: **`.
  let closes = /\S$/.test(before) || (run === "**" && before === ": ");
  if (run[0] === "_") {
    opens &&= !/[\p{L}\p{N})\]}]$/u.test(before);
    closes &&= !/^[\p{L}\p{N}{]/u.test(after);
  } else if (run[0] === "*" && /[a-zA-Z\d)\]}]$/.test(before)) {
    // A `*` straight after a letter, a digit or a bracket usually multiplies (`2*3`) or masks (`j***`). It opens
    // emphasis only before non-ASCII text, or as `**` around the rest of a word.
    opens &&= /^(?![ -~])/.test(after) || (run === "**" && /^[a-z]{2,}\*\*/i.test(after));
    closes &&= run.length > 1 || !/^[a-zA-Z\d(]/.test(after);
  }
  return { opens, closes };
}

function emphasis(marker, children) {
  if (marker === "~~") return h("del", null, children);
  return h(marker.length === 2 ? "strong" : "em", null, children);
}

/** Takes nodes, text, and markers that found no partner. Text that adjoins becomes one string. */
function merged(parts) {
  const nodes = [];
  for (const part of parts) {
    const node = part instanceof Node ? part : (part.run ?? part);
    if (typeof node === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += node;
    else nodes.push(node);
  }
  return nodes;
}

export class Inline {
  /** The markers and the brackets that are still open: `{run, at, index}`, by place in the source and in the parts. */
  markers = [];
  #brackets = [];
  /** The first run of backticks that nothing closed, as `{run, at}`. */
  openCode = null;
  #source;
  #references;
  #parts = [];
  #at = 0;

  /** `references` maps the key of each definition to `{anchor, isUsed}`, and that of each footnote to `{}`. */
  constructor(source, references = new Map()) {
    this.#source = source;
    this.#references = references;
    for (let match = this.#next(TOKEN); match; match = this.#next(TOKEN)) {
      this.#parts.push(source.slice(this.#at, match.index));
      this.#at = match.index + match[0].length;
      this.#parts.push(this.#read(match) ?? match[0]);
    }
    this.#parts.push(source.slice(this.#at));
  }

  get nodes() {
    return merged(this.#parts);
  }

  #next(pattern) {
    pattern.lastIndex = this.#at;
    return pattern.exec(this.#source);
  }

  /** The node, text or opener that replaces a token. If this returns nothing, the token is shown as it was written. */
  #read({ groups: found, index: at }) {
    if (found.marker) return this.#marker(found.marker, at);
    if (found.bracket === "]") return this.#link(at);
    if (found.bracket) return this.#open(this.#brackets, found.bracket, at);
    if (found.formula) return h("span.formula", null, found.formula);
    if (found.code)
      return h("code", null, /^ .*\S $|^ \S.* $/s.test(found.code) ? found.code.slice(1, -1) : found.code);
    if (found.angled ?? found.address) return addressLink(found.angled ?? found.address);
    if (found.lineBreak) return h("br");
    if (found.entity) return entity(found.entity);
    if (found.footnote && this.#references.has(`^${found.footnote}`)) return h("sup", null, `[${found.footnote}]`);
    if (found.openTicks) this.openCode ??= { run: found.openTicks, at };
    return found.escaped;
  }

  #open(stack, run, at) {
    if (stack.push({ run, at, index: this.#parts.length }) > MAX_OPEN) stack.shift();
    return stack.at(-1);
  }

  /** Take out what follows an opener. Whatever was opened in there stays text. */
  #takeAfter({ index }) {
    for (const stack of [this.markers, this.#brackets]) while (stack.at(-1)?.index > index) stack.pop();
    return merged(this.#parts.splice(index + 1));
  }

  #marker(whole, at) {
    const before = this.#source.slice(Math.max(at - 2, 0), at);
    const { opens, closes } = roles(whole, before, this.#source.slice(this.#at, this.#at + 40));
    let run = whole;
    // A marker that could also open, as in `*(**a**)*`, closes only an equal marker, unless either is three long.
    const fits = (open) =>
      open.run[0] === run[0] && (!opens || open.run === run || [open.run, run].some((each) => each[2]));
    for (let opener; closes && run && (opener = this.markers.findLast(fits));) {
      const marker = run.slice(0, Math.min(opener.run.length, run.length, 2));
      this.#parts.push(emphasis(marker, this.#takeAfter(opener)));
      opener.run = opener.run.slice(marker.length);
      run = run.slice(marker.length);
      if (!opener.run) this.markers.pop();
    }
    return opens && run ? this.#open(this.markers, run, at) : run;
  }

  #link(at) {
    const opener = this.#brackets.pop();
    if (!opener) return null;
    const label = this.#source.slice(opener.at + opener.run.length, at);
    const target = this.#destination() ?? this.#reference(label);
    if (!target) return null;
    const children = this.#takeAfter(opener);
    // An address that serves as its own label may hold `_` or `*`.
    const shown = target.shown ?? (/^https?:\/\/\S*$/.test(label) ? label : children);
    const anchor = target.anchor;
    for (const child of label ? [shown].flat() : [target.url]) anchor.append(child);
    for (const inner of anchor.querySelectorAll("a")) inner.replaceWith(inner.textContent);
    opener.run = "";
    return anchor;
  }

  #destination() {
    const match = this.#next(DESTINATION);
    if (!match) return null;
    this.#at += match[0].length;
    const url = (match[1] ?? match[2]).replace(/\\([_()*])/g, "$1").replaceAll("&amp;", "&");
    return { url, anchor: link(url.startsWith("www.") ? `https://${url}` : url) };
  }

  #reference(label) {
    const find = (name) => (name.length <= 200 ? this.#references.get(referenceKey(name)) : null);
    // Citations stand side by side, as in `[1][2]`, and keep their brackets.
    const isCitation = /^\d+$/.test(label) && find(label);
    const [second = "", name] = (!isCitation && this.#next(REFERENCE)) || [];
    const definition = find(name || label);
    if (!definition?.anchor) return null;
    this.#at += second.length;
    definition.isUsed = true;
    return { url: name, anchor: definition.anchor.cloneNode(), shown: isCitation ? `[${label}]` : undefined };
  }
}
