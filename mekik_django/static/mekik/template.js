/**
 * Components that the server defines (PROTOCOL.md §10).
 *
 * Props never pass through the HTML parser. The template is expanded with a numbered slot for each
 * value, parsed, and copied through an allow-list; only then are the slots filled, each as text.
 */

import { NEW_TAB, h, isObject, linkUrl, list, mediaUrl, text } from "./dom.js";
import { formValues } from "./form.js";

const words = (source) => new Set(source.split(/\s+/));
const ELEMENTS = words(`a abbr article aside b blockquote br button caption code col colgroup dd del details div dl
  dt em fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr i img input ins kbd label legend li mark
  meter nav ol optgroup option p pre progress s section select small span strong sub summary sup table tbody td
  textarea tfoot th thead time tr u ul svg g path circle ellipse line polygon polyline rect text title`);
const DROPPED = words("script style template iframe object embed noscript");
const ATTRIBUTES = words(`alt autocomplete checked class cols colspan datetime dir disabled for height hidden id
  inputmode label lang max maxlength min minlength multiple name open pattern placeholder readonly required role rows
  rowspan scope selected span start step tabindex title type value width component-event mekik-event viewBox d cx cy
  r rx ry x y x1 x2 y1 y2 points fill opacity stroke stroke-width stroke-linecap stroke-linejoin stroke-dasharray
  text-anchor transform`);
const SCOPES = { "component-event": "component", "mekik-event": "graph", "data-event": undefined };
const TRIGGER = "[component-event], [mekik-event], [data-event]";
const SLOT = /\uE000(\d+)\uE001/g;

function parse(template) {
  const root = { body: [] };
  const open = [root];
  template.split(/\{\{\s*([^{}]*?)\s*\}\}/).forEach((part, index) => {
    const block = open.at(-1);
    const target = block.otherwise ?? block.body;
    const [, kind, path] = part.match(/^#(if|each)\s+(.+)$/) ?? [];
    if (index % 2 === 0) target.push(part);
    else if (kind) {
      open.push({ kind, path, body: [] });
      target.push(open.at(-1));
    } else if (part !== "else" && !part.startsWith("/")) target.push({ path: part });
    else if (block !== root && part === "else") block.otherwise = [];
    else if (block !== root) open.pop();
  });
  return root.body;
}

const has = (value, key) => value != null && Object.hasOwn(value, key);

function lookUp(path, scopes) {
  if (path === "@index") return scopes[0].index;
  const keys = path.split(".");
  const scope = keys[0] === "this" ? scopes[0] : scopes.find(({ value }) => isObject(value) && has(value, keys[0]));
  if (keys[0] === "this") keys.shift();
  return keys.reduce((value, key) => (has(value, key) ? value[key] : undefined), scope?.value);
}

function expand(nodes, scopes, slots) {
  const one = (node) => {
    if (typeof node === "string") return node;
    const value = lookUp(node.path, scopes);
    if (!node.kind) return `\uE000${slots.push(text(value)) - 1}\uE001`;
    if (!value || value.length === 0) return expand(node.otherwise ?? [], scopes, slots);
    if (node.kind === "if") return expand(node.body, scopes, slots);
    return list(value)
      .map((item, index) => expand(node.body, [{ value: item, index }, ...scopes], slots))
      .join("");
  };
  return nodes.map(one).join("");
}

let policy;

export function parseHtml(markup) {
  // The policy need not clean anything: the parsed result is inert, and is only copied through an allow-list.
  policy ??= globalThis.trustedTypes?.createPolicy("mekik", { createHTML: (source) => source });
  // Even in an inert document, a `style` attribute is reported as a Content-Security-Policy violation.
  const renamed = markup.replace(/(<[a-z](?:"[^"]*"|'[^']*'|[^"'<>])*?\s)style(?=\s*=)/gi, "$1mekik-style");
  const template = document.createElement("template");
  template.innerHTML = policy ? policy.createHTML(renamed) : renamed;
  return template.content;
}

function copyAttribute(element, { name, value }, fill) {
  if (name === "mekik-style") {
    for (const declaration of value.split(";")) {
      const [property, ...rest] = declaration.split(":");
      const filled = fill(rest.join(":"));
      if (!/url\(|image-set\(|\\/i.test(filled)) element.style.setProperty(property.trim(), filled);
    }
  } else if (name === "href" && element.localName === "a") {
    const href = linkUrl(fill(value));
    if (href) for (const pair of Object.entries({ href, ...NEW_TAB })) element.setAttribute(...pair);
  } else if (name === "src" && element.localName === "img") {
    if (mediaUrl(fill(value))) element.src = mediaUrl(fill(value));
  } else if (name === "data-payload" && /^\s*[{["]/.test(value)) {
    // A quote in a prop must not end the JSON string that it stands in.
    element.setAttribute(
      name,
      fill(value, (slot) => JSON.stringify(slot).slice(1, -1)),
    );
  } else if (ATTRIBUTES.has(name) || /^(aria|data)-[\w-]+$/.test(name)) element.setAttribute(name, fill(value));
}

function copy(source, fill) {
  if (source instanceof Text) return [fill(source.data)];
  if (source instanceof Comment || DROPPED.has(source.localName)) return [];
  // Read through the prototypes: a form's fields shadow its own properties by their names.
  const read = (type, property) => Reflect.get(type.prototype, property, source);
  const children = [...read(Node, "childNodes")].flatMap((child) => copy(child, fill));
  if (!(source instanceof Element) || !ELEMENTS.has(read(Element, "localName"))) return children;
  const element = document.createElementNS(read(Element, "namespaceURI"), read(Element, "localName"));
  for (const attribute of read(Element, "attributes")) copyAttribute(element, attribute, fill);
  if (element instanceof HTMLImageElement && !element.src) return [element.alt];
  element.append(...children);
  return [element];
}

function payloadOf(trigger) {
  const raw = trigger.getAttribute("data-payload") ?? undefined;
  try {
    return JSON.parse(raw);
  } catch {
    return raw;
  }
}

function fire(trigger, form, submitter, context) {
  const attribute = Object.keys(SCOPES).find((name) => trigger.hasAttribute(name));
  let payload = payloadOf(trigger);
  if (form) {
    const pressed = submitter?.name ? { [submitter.name]: submitter.value } : {};
    payload = { ...(isObject(payload) ? payload : {}), ...formValues(form), ...pressed };
  }
  context.emit(trigger.getAttribute(attribute), payload, SCOPES[attribute]);
}

function listen(root, context) {
  root.addEventListener("click", (event) => {
    const trigger = event.target.closest(TRIGGER);
    if (!trigger || trigger instanceof HTMLFormElement) return;
    // A submit button goes through its form, which checks the fields first.
    if (trigger.form && trigger.type === "submit") return;
    if (trigger.localName === "a") event.preventDefault();
    fire(trigger, null, null, context);
  });
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    const trigger = [event.submitter, event.target].find((element) => element?.matches(TRIGGER));
    if (trigger) fire(trigger, event.target, event.submitter, context);
  });
}

function styleSheet(css) {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  return sheet;
}

const BASE = styleSheet(`:host { display: block } * { box-sizing: border-box } img { max-width: 100% }
  button, input, select, textarea { font: inherit } button { cursor: pointer } a { color: var(--mekik-link) }`);

/** Turn a definition from a `genui_components` frame into a renderer. */
export function compile({ template, css, props: defaults }) {
  const nodes = parse(text(template));
  const sheets = [BASE, styleSheet(text(css))];
  return (props, context) => {
    const slots = [];
    const markup = expand(nodes, [{ value: { ...defaults, ...props } }], slots);
    const fill = (source, encode = String) => source.replace(SLOT, (_, index) => encode(slots[index] ?? ""));
    const host = h("div.defined");
    const root = host.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = sheets;
    root.append(...copy(parseHtml(markup), fill));
    listen(root, context);
    return host;
  };
}
