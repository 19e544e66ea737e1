/** Markdown that is still being written, or was cut off, made whole so that it shows no raw markup. */

import { flattened, readBlocks } from "./markdown-blocks.js";
import { Inline } from "./markdown-inline.js";

// Each of these is tried on the last line.
const HALF_LINK = /!?\[((?:[^[\]]|\[[^[\]]{0,20}\]){0,200})\]\([^\s)]{0,2000}$/;
const HALF_FENCE = /^[\s>]*`{1,2}$/;
const EMPTY_BLOCK = /^\s*(?:#{1,6}|[-+*>]|\|[-|: ]*) ?$/;
const TRAILING_MARKERS = /(?<![*_~])[*_~]{1,6}$|(?<!`)`{1,2}$/;
/** Only so much of the last line is searched, since `HALF_LINK` matches nothing longer. */
const TAIL_LENGTH = 2300;

const lastBlock = (source) => flattened(readBlocks(source)).at(-1) ?? {};

/** The markers that would close what is open at the end, the innermost first. */
function closers(source) {
  const { type, rows, text = rows?.at(-1).at(-1) ?? "" } = lastBlock(source);
  if (type === "code" || type === "formula" || !source.endsWith(text.slice(-1))) return "";
  const { markers, openCode } = new Inline(text);
  const isInCode = ({ at }) => openCode && at > openCode.at;
  // A lone marker before anything but a word is more likely a sign, as in `*.txt`.
  const isSign = ({ run, at }) => run.length === 1 && !/[\p{L}\p{N}*_]/u.test(text[at + 1]);
  const open = markers.filter((marker) => !isInCode(marker) && !isSign(marker));
  return [openCode, ...open.reverse()].map((marker) => marker?.run ?? "").join("");
}

export function finished(source) {
  const lineStart = source.lastIndexOf("\n") + 1;
  const [above, line] = [source.slice(0, lineStart), source.slice(lineStart)];
  if (["code", "formula"].includes(lastBlock(source).type)) return HALF_FENCE.test(line) ? above : source;
  const tail = line.slice(-TAIL_LENGTH).replace(HALF_LINK, "$1").trimEnd();
  // Markers at the very end may be about to open something, or be half of a closing marker. So they are removed, and
  // `closers` adds those that are needed.
  const kept = line.slice(0, -TAIL_LENGTH) + tail.replace(TRAILING_MARKERS, "");
  const cut = (EMPTY_BLOCK.test(kept) ? above : above + kept).trimEnd();
  return cut + closers(cut);
}
