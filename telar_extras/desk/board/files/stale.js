// What is still on the page, under the pointer or with a draft, though a fresh copy no longer has it.

import { hasDraft, mayHaveArrived } from "./drafts.js";

const ITEMS = "article[id], form[method=post]";

const freshCopyOf = (item, fresh) => fresh.ownerDocument.getElementById(item.getAttribute("id"));

// An item that a list has only stopped showing is still current. Of a matter, the page says which are.
function isCurrent(item, fresh, sent) {
  const matter = item.closest("[data-matter]");
  if (matter) return JSON.parse(fresh.dataset.pending ?? "[]").includes(matter.dataset.matter);
  if (freshCopyOf(item, fresh)) return true;
  if (item.contains(sent) || item.closest("[data-stale]")) return false;
  const section = item.closest("section[id]");
  return Boolean(section && freshCopyOf(section, fresh)?.querySelector(".more"));
}

function labelOf(item, sent) {
  const form = item.querySelector("form") ?? item;
  if (mayHaveArrived(form.getAttribute("id"))) return "No longer current. What you sent may have arrived.";
  if (hasDraft(item)) return "No longer current. Clear your text to let it go.";
  if (item.contains(sent) || item.dataset.stale === "Done") return "Done";
  return "No longer current";
}

// Labels each such item, and turns its buttons off. `sent` is the form that has just been acted on, if any.
export function markStale(main, fresh, sent) {
  for (const item of main.querySelectorAll(ITEMS)) {
    if (isCurrent(item, fresh, sent)) delete item.dataset.stale;
    else item.dataset.stale = labelOf(item, sent);
  }
  for (const form of main.querySelectorAll("form[method=post]")) {
    for (const button of form.querySelectorAll("button")) button.disabled = "stale" in form.dataset;
  }
}

function wordsOf(main) {
  const copy = main.cloneNode(true);
  for (const time of copy.querySelectorAll("time")) time.remove();
  return copy.textContent.replace(/\s+/g, "");
}

// Whether a change is being held back, other than the passing of time.
export function isBehind(main, fresh) {
  return wordsOf(main) !== wordsOf(fresh);
}
