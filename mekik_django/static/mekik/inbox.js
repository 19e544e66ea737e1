/** Sends an answer without leaving the inbox, and follows what comes of it. No other card moves up. */

const HEADERS = { "X-Mekik-Card": "1" };
const POLL_MILLISECONDS = 1000;

/** Ask for the card again, and put the reply in its place. Null if the reply is some other page. */
async function reload(card, url, options) {
  const response = await fetch(url, { headers: HEADERS, ...options });
  if (response.status >= 500) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector(`body > #${card.id}`);
  if (!fresh) return null;
  // If it shrank, the next customer's Approve could slide under the pointer.
  fresh.style.minHeight = `${card.getBoundingClientRect().height}px`;
  // What an answer was told stays while the card is followed.
  if (!options) fresh.querySelector("header").after(...card.querySelectorAll(".mekik-notice"));
  const hadFocus = card.matches(":focus-within");
  card.replaceWith(fresh);
  if (hadFocus) fresh.focus({ preventScroll: true });
  return fresh;
}

async function follow(card) {
  while (card?.hasAttribute("data-under-way")) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    card = await reload(card, card.dataset.url).catch(() => card);
  }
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
  try {
    const fresh = await reload(card, url, { method: "POST", body: new FormData(form, event.submitter) });
    // The login has expired, or the question is out of reach. Its address leads to the reason.
    if (!fresh) location.assign(url);
    follow(fresh);
  } catch {
    warn(card, card.dataset.unknown);
  } finally {
    card.removeAttribute("aria-busy");
  }
});

document.querySelectorAll(".mekik-case[data-under-way]").forEach(follow);
