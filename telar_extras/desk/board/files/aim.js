// What the person is aiming at, with the pointer or the focus; and the buttons that they cannot have aimed at yet.

const TARGETS = "form, article, .entry, li, p, h1, summary, svg";
const BUTTONS = "form[method=post] button";
const TIME_TO_READ = 600; // ms for which a button that has just appeared, or moved, ignores a click

const main = document.getElementById("main");
const timers = new WeakMap();
let pointedAt = null;

const targetOf = (element) => (main.contains(element) ? element.closest(TARGETS) : null);

document.addEventListener("pointerover", ({ target }) => {
  const isBetweenTwo = target.matches("section") && target.contains(pointedAt);
  if (!isBetweenTwo) pointedAt = targetOf(target);
});
document.documentElement.addEventListener("mouseleave", () => (pointedAt = null));

// The elements that must not move.
export function aimedAt() {
  return [pointedAt, targetOf(document.activeElement)].filter((element) => element?.isConnected);
}

export function stopAiming() {
  pointedAt = null;
  document.activeElement.blur();
}

export function pause(button) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(timers.get(button));
  timers.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), TIME_TO_READ));
}

function placesOfButtons() {
  const places = new Map();
  for (const button of main.querySelectorAll(BUTTONS)) {
    const { x, y } = button.getBoundingClientRect();
    places.set(button, `${Math.round(x)} ${Math.round(y)}`);
  }
  return places;
}

// Runs a change of the page, and pauses each button that it adds or moves.
export function pausingWhatMoves(change) {
  const before = placesOfButtons();
  change();
  for (const [button, place] of placesOfButtons()) {
    if (before.get(button) !== place) pause(button);
  }
}

document.addEventListener("click", (event) => {
  const button = event.target.closest(BUTTONS);
  const isSecondClick = event.detail > 1;
  if (button && (isSecondClick || button.hasAttribute("aria-disabled"))) event.preventDefault();
});

main.querySelectorAll(BUTTONS).forEach(pause);
