/** Sends an answer without leaving the inbox, and keeps the inbox up to date. A decided card keeps its place. */

import { keepUpToDate, parse, withoutPolling } from "./live.js";

/** How long a card stays in the inbox once it is decided and its turn has ended. */
const STAY_MILLISECONDS = 60_000;

const cards = () => [...document.querySelectorAll(".mekik-case")];
/** By a card's id, when it was last seen open or with its turn running. */
const lastUnderWay = new Map(cards().map(({ id }) => [id, Date.now()]));

/** Keep a card from shrinking. Otherwise the next card's Approve button could slide under the pointer. */
function holdHeight(card, height = card.getBoundingClientRect().height) {
  card.style.minHeight = `${height}px`;
}

/** Post the form, and put the reply in its card's place. False if the reply is some other page. */
async function send(card, url, body) {
  const response = await fetch(url, { method: "POST", headers: { "X-Mekik-Card": "1" }, body });
  if (response.status >= 500) throw new Error(response.statusText);
  const fresh = (await parse(response)).querySelector(`body > #${card.id}`);
  if (!fresh) return false;
  // A refused form comes back with what was typed as its default values. The next poll would reset those.
  if (!response.ok) fresh.querySelector("form.mekik-answer")?.setAttribute("data-leave-alone", "");
  holdHeight(fresh, card.getBoundingClientRect().height);
  const hadFocus = card.matches(":focus-within");
  card.replaceWith(fresh);
  if (hadFocus) fresh.focus({ preventScroll: true });
  lastUnderWay.set(fresh.id, Date.now());
  return true;
}

function warn(card, text) {
  const notice = card.querySelector(".mekik-notice") ?? document.createElement("p");
  Object.assign(notice, { className: "mekik-obstacle mekik-notice", role: "alert", textContent: text });
  card.querySelector("header").after(notice);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const card = form.matches(".mekik-answer") && form.closest(".mekik-case");
  if (!card) return;
  event.preventDefault();
  if (card.hasAttribute("aria-busy")) return;
  card.setAttribute("aria-busy", "true");
  // A field may be called "action", and would then hide the form's property.
  const url = form.getAttribute("action");
  const body = new FormData(form, event.submitter);
  try {
    // Another page came back: the login has expired, or this user may no longer see the question. We go to the form's
    // address, where the admin says why.
    if (!(await withoutPolling(() => send(card, url, body)))) location.assign(url);
  } catch {
    warn(card, card.dataset.unknown);
  } finally {
    card.removeAttribute("aria-busy");
  }
});

keepUpToDate({
  address() {
    for (const card of cards()) if (card.hasAttribute("data-under-way")) lastUnderWay.set(card.id, Date.now());
    const kept = cards().filter(({ id }) => Date.now() - lastUnderWay.get(id) < STAY_MILLISECONDS);
    const url = new URL(location.href);
    url.searchParams.set("keep", kept.map(({ id }) => id.replace("case-", "")).join());
    return url;
  },
  change(apply) {
    for (const card of cards()) holdHeight(card);
    apply();
  },
});
