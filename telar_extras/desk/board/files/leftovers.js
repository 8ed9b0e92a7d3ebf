// Drafts whose form was gone when the page was loaded. They are shown apart, to be copied or let go.

import { mayHaveArrived, strandedDrafts } from "./drafts.js";

const section = document.getElementById("leftovers");

function cardOf(draft) {
  const card = section.querySelector("template").content.firstElementChild.cloneNode(true);
  card.querySelector("b").textContent = draft.about;
  card.querySelector("blockquote").textContent = draft.value;
  card.querySelector(".remark").hidden = !mayHaveArrived(draft.form);
  card.querySelector("button").addEventListener("click", () => {
    draft.forget();
    card.remove();
    section.hidden = !section.querySelector(".card");
  });
  return card;
}

export function showLeftovers() {
  const cards = strandedDrafts().map(cardOf);
  section.append(...cards);
  section.hidden = !cards.length;
}
