// Keeps the page current, and sends its forms. Every page also works without it.

import { aimedAt, pause, pausingWhatMoves, stopAiming } from "./aim.js";
import { attemptOf, dropDraft, endAttempt, hasDraft, keepDraft, restoreDrafts } from "./drafts.js";
import { showLeftovers } from "./leftovers.js";
import { morph } from "./morph.js";
import { isBehind, markStale } from "./stale.js";

// Times, in ms.
const REFRESH = 3000;
const REFRESH_UNSEEN = 15000;
const NOTICE_LIFE = 12000;
const UNDO_LIFE = 60000;
const PAUSE_IN_TYPING = 1500;

const main = document.getElementById("main");
const notices = document.getElementById("notices");
const catchUp = document.getElementById("catch-up");

let turn = 0; // a refresh that a later request has overtaken is dropped
let awaited = 0; // requests that the person made, and that a refresh must not overtake
let isTroubled = !main.hasAttribute("data-whole");
let lastTyped = -Infinity;

// --- Showing a fresh copy ---

async function fetchPage(request) {
  try {
    const response = await fetch(location.href, request);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.getElementById("main") ? page : null;
  } catch {
    return null;
  }
}

function showMain(fresh, sent, pins) {
  // A page that got shorter could scroll, and so move a pin.
  document.body.style.minHeight = pins.length ? `${document.body.offsetHeight}px` : "";
  pausingWhatMoves(() => {
    morph(main, fresh, pins);
    restoreDrafts(main);
  });
  markStale(main, fresh, sent);
  catchUp.hidden = !pins.length || hasDraft(main) || !isBehind(main, fresh);
}

// While the page cannot be read, what it last showed stays, with a notice.
function show(page, sent, pins = aimedAt()) {
  if (!page) {
    isTroubled = true;
    morph(notices, document.getElementById("stopped").content.firstElementChild);
    return;
  }
  const fresh = page.getElementById("main");
  const isWhole = fresh.hasAttribute("data-whole");
  if (sent || isTroubled || !isWhole) morph(notices, page.getElementById("notices"));
  isTroubled = !isWhole;
  if (!isWhole) return;
  showMain(fresh, page.getElementById("done") && sent, pins);
  document.title = page.title;
}

async function refresh() {
  if (awaited) return;
  const mine = ++turn;
  const page = await fetchPage();
  if (mine === turn) show(page, null);
}

async function follow() {
  await refresh();
  setTimeout(follow, document.hidden ? REFRESH_UNSEEN : REFRESH);
}

// Lengthens the lists in place. What was just above the link stays where it is, and the rest follows it.
async function showMore(link) {
  const last = link.closest(".more").previousElementSibling;
  history.replaceState(null, "", link.href);
  turn++;
  awaited++;
  const page = await fetchPage();
  awaited--;
  const before = last.getBoundingClientRect().top;
  show(page, null, []);
  if (last.isConnected) scrollBy(0, last.getBoundingClientRect().top - before);
}

main.addEventListener("click", (event) => {
  const link = event.target.closest(".more a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  showMore(link);
});

// --- Sending a form ---

function setBusy(form, isBusy) {
  awaited += isBusy ? 1 : -1;
  form.setAttribute("aria-busy", isBusy);
  for (const box of form.querySelectorAll("textarea, input")) box.readOnly = isBusy;
}

function clearNoticeLater() {
  const shown = notices.innerHTML;
  const clear = () => {
    if (notices.innerHTML === shown && !notices.matches(":hover, :focus-within")) notices.replaceChildren();
  };
  setTimeout(clear, notices.querySelector("form") ? UNDO_LIFE : NOTICE_LIFE);
}

// A form that is used once, such as a job's editor, folds away, and the page shows what it did.
function foldAway(form) {
  const fold = form.closest("details[data-once]");
  if (!fold) return;
  fold.open = false;
  stopAiming();
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  body.set("attempt", attemptOf(form));
  turn++;
  setBusy(form, true);
  const page = await fetchPage({ method: "POST", body });
  setBusy(form, false);
  if (page) endAttempt(form);
  const isDone = page?.getElementById("done");
  if (isDone) {
    dropDraft(form);
    foldAway(form);
  }
  show(page, form);
  if (!isDone) return;
  // If the form stays, and is held still, it has at least its own fresh values.
  const fresh = page.getElementById(form.getAttribute("id"));
  if (fresh) morph(form, fresh);
  clearNoticeLater();
  [...form.querySelectorAll("button"), ...notices.querySelectorAll("button")].forEach(pause);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (!form.matches("[aria-busy=true], [data-stale]")) send(form, event.submitter);
});

// --- The keyboard ---

// Enter sends a form that has one button. A phone has no Shift+Enter, so there it starts a line.
function sendOnEnter(event) {
  const buttons = event.target.form.querySelectorAll("button");
  if (event.shiftKey || event.isComposing || buttons.length > 1 || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  if (!event.repeat && !buttons[0].disabled) event.target.form.requestSubmit(buttons[0]);
}

function useShortcut(event) {
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!target || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (target.href) target.click();
  else target.focus();
}

document.addEventListener("keydown", (event) => {
  // Keys that follow on from typing are more typing, even if their box has lost the focus.
  const isTyping = event.target.closest("form") || event.timeStamp - lastTyped < PAUSE_IN_TYPING;
  if (event.key === "Escape" && !event.isComposing) {
    if (!isTroubled) notices.replaceChildren();
    lastTyped = -Infinity;
    stopAiming();
  } else if (event.key === "Enter" && event.target.matches(".act textarea")) {
    sendOnEnter(event);
  } else if (isTyping) {
    lastTyped = event.timeStamp;
  } else {
    useShortcut(event);
  }
});

// --- The start ---

main.addEventListener("input", ({ target }) => keepDraft(target));

notices.addEventListener("click", ({ target }) => {
  if (!isTroubled && !target.closest("a, button") && !String(getSelection())) notices.replaceChildren();
});

catchUp.addEventListener("click", () => {
  stopAiming();
  refresh();
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});

restoreDrafts(main);
if (!isTroubled) showLeftovers();
main.querySelector(".box.centre")?.scrollIntoView({ block: "center", inline: "center" });
setTimeout(follow, REFRESH);
