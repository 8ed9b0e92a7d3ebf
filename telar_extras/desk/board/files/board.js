// Keeps the page current, and sends its forms. Every page also works without it.

import { aimedAt, pause, pausingWhatMoves, stopAiming } from "./aim.js";
import { dropDraft, hasDraft, keepDraft, restoreDrafts } from "./drafts.js";
import { morph } from "./morph.js";
import { isBehind, markStale } from "./stale.js";

// Times, in ms.
const REFRESH = 3000;
const REFRESH_UNSEEN = 15000;
const NOTICE_LIFE = 12000;
const PAUSE_IN_TYPING = 1500;

const main = document.getElementById("main");
const notices = document.getElementById("notices");
const catchUp = document.getElementById("catch-up");

let turn = 0; // a refresh that a later request has overtaken is dropped
let saving = 0; // forms on their way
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

function showMain(fresh, sent) {
  const pins = aimedAt();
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
function show(page, sent) {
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
  showMain(fresh, page.getElementById("done") && sent);
  document.title = page.title;
}

async function refresh() {
  if (saving) return;
  const mine = ++turn;
  const page = await fetchPage();
  if (mine === turn) show(page, null);
}

async function follow() {
  await refresh();
  setTimeout(follow, document.hidden ? REFRESH_UNSEEN : REFRESH);
}

// --- Sending a form ---

function setBusy(form, isBusy) {
  saving += isBusy ? 1 : -1;
  form.setAttribute("aria-busy", isBusy);
  for (const box of form.querySelectorAll("textarea, input")) box.readOnly = isBusy;
}

function clearNoticeLater() {
  const text = notices.textContent;
  setTimeout(() => {
    if (notices.textContent === text && !notices.matches(":hover, :focus-within")) notices.replaceChildren();
  }, NOTICE_LIFE);
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  turn++;
  setBusy(form, true);
  const page = await fetchPage({ method: "POST", body });
  setBusy(form, false);
  const isDone = page?.getElementById("done");
  if (isDone) dropDraft(form);
  show(page, form);
  if (!isDone) return;
  // If the form stays, and is held still, it has at least its own fresh values.
  const fresh = page.getElementById(form.getAttribute("id"));
  if (fresh) morph(form, fresh);
  form.querySelectorAll("button").forEach(pause);
  clearNoticeLater();
}

main.addEventListener("submit", (event) => {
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
  } else if (event.key === "Enter" && event.target.matches("textarea[name=text]")) {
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
  if (!isTroubled && !target.closest("a") && !String(getSelection())) notices.replaceChildren();
});

catchUp.addEventListener("click", () => {
  stopAiming();
  refresh();
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});

restoreDrafts(main);
main.querySelector(".box.centre")?.scrollIntoView({ block: "center", inline: "center" });
setTimeout(follow, REFRESH);
