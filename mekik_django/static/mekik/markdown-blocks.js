/**
 * Markdown's lines to a tree of blocks, whose text `markdown-inline.js` then reads.
 *
 * Models indent loosely, so a line keeps its indentation however deep it is nested, and each level only
 * moves the `margin`: the column at which its content starts. That also leaves code exactly as it was written.
 */

const MAX_DEPTH = 8;
const TAB_WIDTH = 4;
const CODE_INDENT = 4;

// Each of these is tried on a line without its indentation.
const FENCE = /^(`{3,}(?=[^`]*$)|~{3,})[ \t]*(\S*)/;
const HEADING = /^(#{1,6})[ \t]+(?=\S)/;
const RULE = /^(?:-[- \t]*|\*[* \t]*|_[_ \t]*)$/;
const ITEM = /^(?:[-*+•]|(\d{1,9})[.)])[ \t]+(?=\S)/;
const FORMULA = /^(?:\$\$(?![ $]|.*\$\$)|\\\[(?!.*\\\])|\\begin\{(?!.*\\end\{))/;
const FOOTNOTE = /^\[\^([^\s\]]{1,50})\]:/;
const DEFINITION = /^\[([^[\]]{1,200})\]:[ \t]*<?((?:https?:|mailto:|tel:|\/)[^\s<>]*)>?(?:[ \t]+["'(].*["')])?$/i;

const TASK = /^\[([ xX])\][ \t]+(?=\S)/;
const QUOTE_MARK = /^[ \t]*> ?/;
const FORMULA_END = /\$\$|\\\]|\\end\{/;
const DIVIDER_CELL = /^:?-+:?$/;
// CommonMark also takes three dashes as a heading's underline, but a model far more often means them as a rule.
const UNDERLINE = /^(?:={3,}|-{4,})$/;

const indentation = (line) => line.match(/^[ \t]*/)[0];
const isRule = (content) => RULE.test(content) && content.replace(/[ \t]/g, "").length >= 3;

function width(prefix) {
  let column = 0;
  for (const character of prefix) column += character === "\t" ? TAB_WIDTH - (column % TAB_WIDTH) : 1;
  return column;
}

const columnOf = (line) => width(indentation(line));

/** The lines without as much of `prefix` as all of them have. */
function unindent(lines, prefix) {
  let shared = prefix.length;
  for (const line of lines.filter((each) => each.trim())) {
    let same = 0;
    while (same < shared && line[same] === prefix[same]) same++;
    shared = same;
  }
  return lines.map((line) => line.slice(shared)).join("\n");
}

/** The index of the line that closes the fence opened by `opening`, or the number of lines if none does. */
function fenceEnd(opening, lines, from) {
  const [, fence, language] = opening.trim().match(FENCE);
  const deepest = columnOf(opening) + CODE_INDENT;
  // A model that quotes a Markdown document does not make the outer fence longer than the fences inside, so we count.
  const nests = /^(markdown|md)$/i.test(language);
  let inner = 0;
  for (let at = from; at < lines.length; at++) {
    const [, marks, info] = lines[at].trim().match(FENCE) ?? [];
    if (!marks?.startsWith(fence) || columnOf(lines[at]) >= deepest) continue;
    if (!info && inner-- === 0) return at;
    if (info && nests) inner++;
  }
  return lines.length;
}

/** With `count`, a row that has too many cells is split again, but not inside code or a formula. */
function cells(line, count = Infinity) {
  const row = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  let found = row.split(/(?<!\\)\|/);
  if (found.length > count) {
    const escape = (span) => span.replace(/(?<!\\)\|/g, "\\|");
    found = row.replace(/`[^`]+`|\$[^\s$][^$]*(?<!\s)\$(?!\d)/g, escape).split(/(?<!\\)\|/);
  }
  return found.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function alignment(cell) {
  if (!cell.endsWith(":")) return "start";
  return cell.startsWith(":") ? "center" : "end";
}

class Reader {
  #lines;
  #margin;
  #depth;
  #at = 0;

  constructor(lines, margin, depth) {
    this.#lines = lines;
    this.#margin = margin;
    this.#depth = depth;
  }

  blocks() {
    if (this.#depth > MAX_DEPTH) return [{ type: "paragraph", text: this.#lines.join("\n").trim() }];
    const blocks = [];
    while (this.#at < this.#lines.length) {
      if (this.#content) blocks.push((this.#special() ?? this.#prose).call(this));
      else this.#at++;
    }
    return blocks;
  }

  get #line() {
    return this.#lines[this.#at] ?? "";
  }

  get #content() {
    return this.#line.trim();
  }

  /** The method that reads the block which starts on this line, unless the line is plain text. */
  #special() {
    const content = this.#content;
    if (FENCE.test(content)) return this.#fence;
    if (FORMULA.test(content)) return this.#formula;
    if (isRule(content)) return this.#rule;
    if (ITEM.test(content)) return this.#list;
    if (columnOf(this.#line) >= this.#margin + CODE_INDENT) return this.#startsTable() ? this.#table : null;
    if (HEADING.test(content)) return this.#heading;
    if (content.startsWith(">")) return this.#quote;
    if (FOOTNOTE.test(content)) return this.#footnote;
    if (DEFINITION.test(content)) return this.#definition;
    return this.#startsTable() ? this.#table : null;
  }

  /** This line, and those after it for as long as `belongs`. */
  #take(belongs = () => false) {
    const start = this.#at++;
    while (this.#at < this.#lines.length && belongs()) this.#at++;
    return this.#lines.slice(start, this.#at);
  }

  #inside(lines, margin) {
    return new Reader(lines, margin, this.#depth + 1).blocks();
  }

  #prose() {
    const codeColumn = this.#margin + CODE_INDENT;
    const prefix = indentation(this.#line);
    if (width(prefix) >= codeColumn) {
      const code = this.#take(() => !this.#content || columnOf(this.#line) >= codeColumn);
      return { type: "code", text: unindent(code, prefix).trimEnd() };
    }
    const lines = this.#take(() => this.#content && !UNDERLINE.test(this.#content) && !this.#special());
    const ownIndent = (line) => " ".repeat(Math.max(columnOf(line) - width(prefix), 0));
    const text = lines.map((line) => ownIndent(line) + line.trim()).join("\n");
    if (lines.length > 1 || !UNDERLINE.test(this.#content)) return { type: "paragraph", text };
    return { type: "heading", level: this.#take()[0].includes("=") ? 1 : 2, text };
  }

  #fence() {
    const [opening] = this.#take();
    const end = fenceEnd(opening, this.#lines, this.#at);
    const text = unindent(this.#lines.slice(this.#at, end), indentation(opening));
    this.#at = end + 1;
    return { type: "code", text };
  }

  #formula() {
    const start = this.#at;
    const isClosed = () => this.#at > start + 1 && FORMULA_END.test(this.#lines[this.#at - 1]);
    // A LaTeX `\end{…}` may be followed by a line with only `$$` or `\]`, which still belongs to the formula.
    const lines = this.#take(() => this.#content && (!isClosed() || /^(\$\$|\\\])$/.test(this.#content)));
    return { type: "formula", text: unindent(lines, indentation(lines[0])) };
  }

  #rule() {
    this.#take();
    return { type: "rule" };
  }

  #heading() {
    const content = this.#take()[0].trim();
    const [start, marks] = content.match(HEADING);
    const text = content.slice(start.length).replace(/[ \t]#{1,6}$/, "");
    return { type: "heading", level: marks.length, text: text.trimEnd() };
  }

  #quote() {
    const lines = this.#take(() => QUOTE_MARK.test(this.#line)).map((line) => line.replace(/^\s*> ?/, ""));
    lines[0] = lines[0].replace(/^\[!([A-Z]+)\]/, "**$1**");
    return { type: "quote", blocks: this.#inside(lines, 0) };
  }

  #footnote() {
    const content = this.#take()[0].trim();
    const [start, label] = content.match(FOOTNOTE);
    return { type: "footnote", label, text: content.slice(start.length) };
  }

  #definition() {
    const text = this.#take()[0].trim();
    const [, label, url] = text.match(DEFINITION);
    return { type: "definition", label, url, text };
  }

  #startsTable() {
    const divider = this.#lines[this.#at + 1];
    return (
      this.#line.includes("|") && divider?.includes("|") && cells(divider).every((cell) => DIVIDER_CELL.test(cell))
    );
  }

  #table() {
    const [head, divider, ...rows] = this.#take(() => this.#line.includes("|"));
    const align = cells(divider).map(alignment);
    return { type: "table", align, rows: [head, ...rows].map((row) => cells(row, align.length)) };
  }

  #list() {
    // A marker that is one column off still belongs to this list.
    const column = columnOf(this.#line) + 1;
    const isNumbered = () => /^\d/.test(this.#content);
    const ordered = isNumbered();
    const startsItem = () => ITEM.test(this.#content) && !isRule(this.#content) && isNumbered() === ordered;
    const items = [];
    while (startsItem()) items.push(this.#item(column));
    return { type: "list", ordered, items };
  }

  #item(column) {
    const indent = this.#line.slice(0, -this.#line.trimStart().length);
    const [marker, number] = this.#content.match(ITEM);
    const rest = this.#line.slice(indent.length + marker.length);
    const [box = "", tick] = rest.match(TASK) ?? [];
    const margin = indentation(indent) + marker.replace(/\S/g, " ");
    const first = margin + rest.slice(box.length);
    const start = this.#at;
    for (let line = first; this.#at < this.#lines.length; line = this.#line) {
      if (this.#at > start && line.trim() && columnOf(line) <= column) break;
      // Code belongs to its fence, however little it is indented.
      this.#at = 1 + (FENCE.test(line.trim()) ? fenceEnd(line, this.#lines, this.#at + 1) : this.#at);
    }
    const blocks = this.#inside([first, ...this.#lines.slice(start + 1, this.#at)], width(margin));
    return { number: number && Number(number), checked: tick && tick !== " ", blocks };
  }
}

export const readBlocks = (source) => new Reader(source.split(/\r\n?|[\n\u2028\u2029]/), 0, 0).blocks();

/** Every block and list item, in the order of the text. */
export const flattened = (blocks) =>
  blocks.flatMap((block) => [block, ...flattened(block.blocks ?? block.items ?? [])]);
