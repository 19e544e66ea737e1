/**
 * Building blocks for the renderers. Text from a frame enters the page only through `h`, which makes
 * text nodes, and a URL only through `linkUrl` or `mediaUrl`.
 */

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // Through the CSSOM, since a strict Content-Security-Policy refuses the attribute.
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, text(value));
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child !== false && text(child)) element.append(text(child));
  }
  return element;
}

/** `h("p.note", {title}, "text", node)`. Null, undefined and false are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, attributes, children);
}

/** An element that holds `value`, or null if there is none to show. */
export const optional = (selector, value) => (text(value) ? h(selector, { dir: "auto" }, text(value)) : null);

export const svg = (tag, attributes, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);

export function text(value) {
  if (value == null) return "";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

export const list = (value) => (Array.isArray(value) ? value : []);

/** The items of a list as objects; a bare value becomes `{[key]: value}`. */
export const records = (value, key) => list(value).map((item) => (isObject(item) ? item : { [key]: item }));

export const oneOf = (value, choices) => (choices.includes(value) ? value : choices[0]);

export const clamp = (value, low, high) => Math.min(Math.max(Number(value) || 0, low), high);

function checkedUrl(value, allowed) {
  if (typeof value !== "string" || !value.trim() || !URL.canParse(value, document.baseURI)) return null;
  const { href } = new URL(value, document.baseURI);
  return allowed.test(href) ? href : null;
}

export const linkUrl = (value) => checkedUrl(value, /^(https?|mailto|tel):/);

export const mediaUrl = (value) => checkedUrl(value, /^(https?:|data:(image|video)\/)/);

export const NEW_TAB = { target: "_blank", rel: "noopener noreferrer" };

/** A link, or the same content unlinked if the URL is not safe. */
export function link(url, ...children) {
  const href = linkUrl(url);
  return href ? h("a", { href, ...NEW_TAB }, children) : h("span", null, children);
}

export function image(url, alt) {
  const src = mediaUrl(url);
  return src ? h("img", { src, alt: text(alt), loading: "lazy" }) : null;
}

const translations = new Map();
let stringsLanguage = "en";

export function addTranslations(strings, itsLanguage) {
  for (const pair of Object.entries(strings)) translations.set(...pair);
  if (Object.keys(strings).length) stringsLanguage = itsLanguage ?? document.documentElement.lang;
}

/** The language of the widget's strings, for its dates and numbers. The page may name its region, as in "de-CH". */
export function language() {
  const { lang } = document.documentElement;
  const base = (tag) => tag.toLowerCase().split("-")[0];
  const isRefined = lang.includes("-") && base(lang) === base(stringsLanguage);
  try {
    return Intl.getCanonicalLocales(isRefined ? lang : stringsLanguage)[0];
  } catch {
    return "en";
  }
}

/** Translate one of the widget's own strings; each is listed in templatetags/mekik.py. */
export function t(message, values = {}) {
  return (translations.get(message) ?? message).replace(/%\((\w+)\)s/g, (_, name) => text(values[name]));
}

/** Format with `Intl`, or show the value as it came if it, or an option, is not valid. */
export function formatNumber(value, options) {
  if (text(value).trim() === "" || typeof value === "object" || !Number.isFinite(Number(value))) return text(value);
  try {
    return new Intl.NumberFormat(language(), options).format(value);
  } catch {
    return [value, options?.currency].map(text).join(" ").trim();
  }
}

const ICONS = {
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8z",
  plus: "M12 5v14M5 12h14",
  list: "M4 6h16M4 12h16M4 18h10",
  clip: "M19 11.5l-7.2 7.2a4.6 4.6 0 0 1-6.5-6.5l7.6-7.6a3.1 3.1 0 0 1 4.4 4.4l-7.5 7.5a1.5 1.5 0 0 1-2.2-2.2L14.5 7.4",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M7 7l10 10M17 7L7 17",
  dash: "M7 12h10",
  chevron: "M9 6l6 6-6 6",
  spinner: "M12 4a8 8 0 1 1-8 8",
  spark: "M12 3l2.2 6.8L21 12l-6.8 2.2L12 21l-2.2-6.8L3 12l6.8-2.2z",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5M12 8v.01",
  warning: "M12 4L2.5 20h19zM12 10v4M12 17v.01",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
  file: "M6 3h8l4 4v14H6zM14 3v4h4M9 13h6M9 17h4",
  link: "M8 16l9-9M9 7h8v8",
  box: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  star: "M12 3l2.8 5.8 6.2.9-4.5 4.4 1.1 6.3-5.6-3-5.6 3 1.1-6.3L3 9.7l6.2-.9z",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4M17.6 17.6L19 19M5 19l1.4-1.4M17.6 6.4L19 5",
  cloud: "M7 19a4.5 4.5 0 0 1-.5-9 6 6 0 0 1 11.5 1 4 4 0 0 1-1 8z",
  rain: "M7 15a4 4 0 0 1-.5-8 6 6 0 0 1 11.3 1 3.6 3.6 0 0 1-.8 7zM8 18l-1 3M12.5 18l-1 3M17 18l-1 3",
  snow: "M12 3v18M4.2 7.5l15.6 9M4.2 16.5l15.6-9M10 4.5l2 2 2-2M10 19.5l2-2 2 2",
  storm: "M13 3L5 14h6l-1 7 8-11h-6z",
};

export function icon(name) {
  const attributes = { class: `icon icon-${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: ICONS[name] }));
}

/** A button that shows an icon and is named by `label`. Without `onclick` it submits its form. */
export function iconButton(selector, label, symbol, onclick) {
  const attributes = { type: onclick ? "button" : "submit", title: label, "aria-label": label };
  return h(selector, { ...attributes, ...(onclick && { onclick }) }, icon(symbol));
}
