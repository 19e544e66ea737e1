/** Rich messages, by frame type. Each is `(data, context) => Node`. */

import { formatNumber, h, icon, image, link, linkUrl, list, mediaUrl, optional, records, text } from "./dom.js";
import { card, choices } from "./genui.js";

const bubble = (source, { markdown }) => (text(source) ? h("div.bubble", null, markdown(source)) : null);

function attachment(url, symbol, name, detail) {
  const element = link(url, h("span.badge-icon", null, icon(symbol)), h("span", null, name, detail));
  element.className = "card attachment";
  return element;
}

// A preview shows the address alone: fetching the page would tell its host about the reader.
function textMessage({ text: source, urls, previewVariant }, context) {
  const preview = (url) =>
    attachment(
      url,
      "link",
      h("strong", null, new URL(url).host || url),
      previewVariant === "expanded" && h("small", null, url),
    );
  return h("div.stack", null, bubble(source, context), list(urls).map(linkUrl).filter(Boolean).map(preview));
}

export function fileSize(bytes) {
  if (typeof bytes !== "number") return "";
  const units = ["byte", "kilobyte", "megabyte", "gigabyte"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  return formatNumber(bytes / 1000 ** power, { style: "unit", unit: units[power], maximumFractionDigits: 1 });
}

export function file({ url, name, size, mimeType }) {
  const detail = [fileSize(size), text(mimeType)].filter(Boolean).join(" · ");
  return attachment(url, "file", h("strong", null, text(name ?? url)), optional("small", detail));
}

const media = (element, caption) => h("figure.card.media", null, element, optional("figcaption.muted", caption));

function video({ src, poster, caption }) {
  const attributes = { src: mediaUrl(src), poster: mediaUrl(poster), "aria-label": caption };
  return media(h("video", { ...attributes, controls: true, playsinline: true, preload: "metadata" }), caption);
}

const messageCard = ({ title, subtitle, image: picture, buttons }, context) =>
  card({ title, description: subtitle, image: picture, actions: buttons }, context);

export const MESSAGES = {
  text: textMessage,
  image: ({ src, alt, caption }) => media(image(src, alt) ?? optional("p.muted", alt), caption),
  card: messageCard,
  buttons: (data, context) =>
    h("div.stack", null, bubble(data.text, context), choices(data.buttons, context, { once: !data.persistent })),
  "quick-reply": (data, context) =>
    h("div.stack", null, bubble(data.text, context), choices(data.actions, context, { once: !data.keepActions })),
  file,
  video,
  carousel: ({ cards }, context) =>
    h(
      "div.carousel",
      null,
      records(cards, "title").map((data) => messageCard(data, context)),
    ),
};
