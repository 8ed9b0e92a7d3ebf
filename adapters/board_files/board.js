// Keeps the page current, and sends its forms, without disturbing what is being typed. Every page works without it.
"use strict";

const EVERY = 3000, EVERY_UNSEEN = 15000;
const main = document.getElementById("main"), notices = document.getElementById("notices");
let turn = 0;  // an answer that a later request has overtaken is dropped
let troubled = !main.hasAttribute("data-whole");

const fields = (node) => node.querySelectorAll ? [...node.querySelectorAll("input, textarea")] : [];
const hasDraft = (node) => fields(node).some((field) => field.value !== field.defaultValue);
const draftKey = (field) => `${field.form.getAttribute("id")} ${field.name}`;
const keyOf = (node) => node.nodeName + (node.getAttribute?.("id") ?? "");

// Makes `old` like `fresh`, changing in place what both have. A field's value and an open <details> are the user's.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const spare = new Map();
  for (const node of old.childNodes) spare.set(keyOf(node), [...spare.get(keyOf(node)) ?? [], node]);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  const kept = new Set(pairs.map(([match]) => match));
  for (const node of [...old.childNodes].filter((each) => !kept.has(each))) {
    if (hasDraft(node)) node.classList.add("gone");
    else node.remove();
  }
  let next = old.firstChild;
  for (const [match, node] of pairs) {
    while (next && !kept.has(next)) next = next.nextSibling;
    if (match) morph(match, node);
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
  }
}

function tell(message) {
  const notice = Object.assign(document.createElement("div"), { className: "notice bad", textContent: message });
  if (notices.textContent !== message) notices.replaceChildren(notice);
}

async function load(form) {
  const mine = ++turn;
  const request = form ? { method: "POST", body: new URLSearchParams(new FormData(form)) } : {};
  let response, page;
  try {
    response = await fetch(location.href, request);
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    page = null;
  }
  if (!form && mine !== turn) return;
  const fresh = page?.getElementById("main"), whole = fresh?.hasAttribute("data-whole");
  if (!fresh) tell("The board has stopped, so this may be out of date. Run `telar tablero` again, and open its new address.");
  else if (form || troubled || !whole) morph(notices, page.getElementById("notices"));
  troubled = !whole;
  if (!whole) return;
  if (form && response.ok) {
    form.reset();
    fields(form).forEach((field) => sessionStorage.removeItem(draftKey(field)));
  }
  const focused = document.activeElement;
  morph(main, fresh);
  if (focused !== document.activeElement) (focused.isConnected ? focused : main).focus({ preventScroll: true });
  document.title = page.title;
  if (form && response.ok) {
    const done = notices.textContent;
    setTimeout(() => notices.textContent === done && notices.replaceChildren(), 8000);
  }
}

async function follow() {
  await load();
  setTimeout(follow, document.hidden ? EVERY_UNSEEN : EVERY);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  await load(form);
  form.ariaBusy = null;
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !troubled) notices.replaceChildren();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("form")) return;
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!target) return;
  event.preventDefault();
  if (target.href) target.click();
  else target.focus();
});

// What is typed also outlasts a visit to another page of this tab.
main.addEventListener("input", ({ target }) => {
  if (target.form.method === "post" && target.type !== "select-one") sessionStorage.setItem(draftKey(target), target.value);
});
for (const field of fields(main)) {
  const draft = sessionStorage.getItem(draftKey(field));
  if (!draft) continue;
  field.value = draft;
  field.closest("details")?.setAttribute("open", "");
}

notices.addEventListener("click", () => troubled || String(getSelection()) || notices.replaceChildren());
setTimeout(follow, EVERY);
