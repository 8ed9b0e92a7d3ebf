// Makes the page like a fresh copy of it, changing in place what both have.
//
// `pins` are elements that must not move. Nothing before one is removed, added or resized: what is new goes after it,
// and takes its proper place in a later morph. An element that holds a draft is never removed.

import { hasDraft, isChanged } from "./drafts.js";

// These say what the person, or this script, has done. A fresh copy knows nothing of them.
const OWN_ATTRIBUTES = ["open", "readonly", "disabled", "aria-busy", "aria-disabled", "data-stale"];

const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;
const holdsPin = (node, pins) => pins.some((pin) => node.contains(pin));

export function morph(old, fresh, pins = []) {
  if (!isElement(old)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.isEqualNode(fresh)) {
    const isUntouchedList = old.matches("select") && !isChanged(old);
    morphAttributes(old, fresh);
    morphChildren(old, fresh, pins);
    if (isUntouchedList) old.value = fresh.value; // Firefox does not follow a change of `selected` by itself
  }
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (OWN_ATTRIBUTES.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
}

// Each fresh child, with the old one that has its tag and id, if there is one left.
function pairsOf(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  return [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
}

function morphChildren(old, fresh, pins) {
  const children = [...old.childNodes];
  const lastPinned = children.findLast((child) => holdsPin(child, pins));
  const fixed = new Set(children.slice(0, children.indexOf(lastPinned) + 1));
  const pairs = pairsOf(old, fresh);
  const matched = new Set(pairs.map(([match]) => match));
  for (const child of children) {
    if (!matched.has(child) && !fixed.has(child) && !hasDraft(child)) child.remove();
  }

  let next = lastPinned ? lastPinned.nextSibling : old.firstChild;
  for (const [match, node] of pairs) {
    if (fixed.has(match)) {
      morphFixed(match, node, pins, lastPinned);
      continue;
    }
    while (next && !matched.has(next)) next = next.nextSibling;
    if (match) morph(match, node);
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node.cloneNode(true), next);
  }
}

// Changes as much of an element as can be changed without moving a pin.
function morphFixed(old, fresh, pins, lastPinned) {
  if (!isElement(old) || pins.includes(old) || old.isEqualNode(fresh)) return;
  if (holdsPin(old, pins) || isColumnBeside(old, lastPinned)) morph(old, fresh, pins);
  else if (!old.matches("form") && !old.querySelector("form, details")) replaceIfSameSize(old, fresh.cloneNode(true));
}

function isColumnBeside(element, other) {
  if (!element.parentElement.matches(".split, .columns")) return false;
  const own = element.getBoundingClientRect();
  const others = other.getBoundingClientRect();
  return own.bottom > others.top && (own.right <= others.left || own.left >= others.right);
}

function replaceIfSameSize(old, fresh) {
  const before = old.getBoundingClientRect();
  old.replaceWith(fresh);
  const after = fresh.getBoundingClientRect();
  if (before.width !== after.width || before.height !== after.height) fresh.replaceWith(old);
}
