/** A conversation's page in the admin: it opens at the newest message, follows it, and keeps what is typed. */

import { keepUpToDate } from "./live.js";

const NEAR_THE_END_PX = 80;
const DRAFT = `mekik:draft:${location.pathname}`;

const compose = document.querySelector(".mekik-compose");
const end = () => compose ?? document.getElementById("mekik-end");
const showEnd = () => end().scrollIntoView({ block: "end" });
const showsEnd = () => end().getBoundingClientRect().top < innerHeight + NEAR_THE_END_PX;

// What is typed is kept in sessionStorage, because the page's buttons and an expired login all load the page again.
if (compose) {
  const { text } = compose.elements;
  if (location.hash === "#posted") {
    sessionStorage.removeItem(DRAFT);
    history.replaceState(null, "", location.pathname + location.search);
    text.focus({ preventScroll: true });
  }
  text.value = sessionStorage.getItem(DRAFT) ?? "";
  text.addEventListener("input", () => sessionStorage.setItem(DRAFT, text.value));
}

if (!/[?&](before|after)=/.test(location.search)) showEnd();

keepUpToDate({
  change(apply) {
    const [following, before] = [showsEnd(), end().offsetTop];
    apply();
    if (following && end().offsetTop !== before) showEnd();
  },
});
