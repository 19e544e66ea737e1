/**
 * Keeps an admin page up to date, by asking for it again and changing only what differs. So what is being
 * typed stays, with its focus. It needs nothing but plain requests, and so works under WSGI.
 */

const POLL_MILLISECONDS = 2000;
/** A button that has just moved, or whose question has just changed, takes no click for so long. */
const SETTLE_MILLISECONDS = 1000;
/** The user or a script sets these attributes. The server knows nothing of them, so an update leaves them alone. */
const OWN_ATTRIBUTES = ["open", "style", "aria-busy"];

let changesUnderWay = 0;
let changesMade = 0;

export const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

/** Run `work`, which changes the page. A poll that overlaps it may be older than the change, and is dropped. */
export async function withoutPolling(work) {
  changesUnderWay++;
  try {
    return await work();
  } finally {
    changesUnderWay--;
    changesMade++;
  }
}

const identity = (node) => [node.nodeName, node.id, node.dataset?.key, node.classList?.[0], node.name].join();

function morph(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-leave-alone")) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (OWN_ATTRIBUTES.includes(name) || shown.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) shown.setAttribute(name, fresh.getAttribute(name));
    else shown.removeAttribute(name);
  }
  if (!shown.matches(".mekik-bubble, .mekik-value, textarea")) morphChildren(shown, fresh);
  else if (shown.innerHTML !== fresh.innerHTML) shown.replaceChildren(...fresh.childNodes);
}

function morphChildren(shown, fresh) {
  // Whitespace between elements is skipped, or it would be paired wrongly when an element has come or gone. A notice
  // about an answer is skipped too, because a polled page never has it and would remove it.
  const counts = (node) => !node.classList?.contains("mekik-notice") && (node.nodeValue?.trim() ?? true);
  const left = [...shown.childNodes].filter(counts);
  for (const child of [...fresh.childNodes].filter(counts)) {
    const index = left.findIndex((each) => identity(each) === identity(child));
    if (index < 0) shown.insertBefore(child, left[0] ?? null).after(" ");
    else {
      left.splice(0, index).forEach(removeUnlessInUse);
      morph(left.shift(), child);
    }
  }
  left.forEach(removeUnlessInUse);
}

/** A card that someone is filling in is kept, although it may have moved to an earlier page of the inbox. */
function removeUnlessInUse(node) {
  const fields = node.matches?.(".mekik-case") ? [...node.querySelectorAll("textarea, input, select")] : [];
  const isEdited = (field) => "defaultValue" in field && field.type !== "checkbox" && field.value !== field.defaultValue;
  if (!fields.some((field) => field === document.activeElement || isEdited(field))) node.remove();
}

/**
 * A button's position, its question and its form's values. If an update changes any of them, a click that comes just
 * afterwards was aimed at what was there before.
 */
function aimOf(button) {
  const question = button.closest(".mekik-question");
  const fields = [...button.form.elements].filter(({ name }) => name !== "csrfmiddlewaretoken");
  const { top, left } = button.getBoundingClientRect();
  return JSON.stringify([Math.round(top), Math.round(left), question?.textContent, fields.map(({ value }) => value)]);
}

function update(root, fresh, change) {
  const buttons = () => [...root.querySelectorAll("form:not(.mekik-compose) .mekik-button")];
  const aims = new Map(buttons().map((button) => [button, aimOf(button)]));
  change(() => morph(root, fresh));
  for (const button of buttons().filter((each) => aims.get(each) !== aimOf(each))) {
    button.animate({ opacity: [0.6, 0.6], pointerEvents: ["none", "none"] }, SETTLE_MILLISECONDS);
  }
}

/** `address()` gives the URL to ask for. `change(apply)` must call `apply`, and may do more around it. */
export async function keepUpToDate({ address = () => location.href, change }) {
  const root = document.getElementById("content-main");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    if (document.hidden) continue;
    const before = changesMade;
    const options = { headers: { "X-Mekik-Poll": "1" }, redirect: "error", signal: AbortSignal.timeout(15000) };
    const page = await fetch(address(), options).then((response) => response.ok && parse(response)).catch(() => null);
    const fresh = page && page.getElementById("content-main");
    document.getElementById("mekik-stale").hidden = Boolean(fresh);
    if (fresh && !changesUnderWay && changesMade === before) update(root, fresh, change);
  }
}
