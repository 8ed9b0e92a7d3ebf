// What is typed and not yet sent. It is kept for this tab under its form's id, which names what the form is about.
// So it outlasts a reload or a visit to another page, and never turns up under another question.

const FIELDS = "form[method=post] :is(textarea, select, input:not([type=hidden]))";
const PREFIX = "draft ";

const fieldsIn = (node) => [...(node.querySelectorAll?.(FIELDS) ?? [])];
const idOf = (form) => form.getAttribute("id");
const keyOf = (field) => `${PREFIX}${idOf(field.form)} ${field.name}`;
const attemptKey = (id) => `attempt ${id}`;
const draftAt = (key) => JSON.parse(sessionStorage.getItem(key));

// The same for a page however it is filtered, and however long its lists are.
const thisPage = () => `${location.pathname.split("/").pop()} ${new URLSearchParams(location.search).get("nodo")}`;

export function isChanged(field) {
  if (field.options) return !field.selectedOptions[0].defaultSelected;
  return field.value !== field.defaultValue;
}

export function hasDraft(node) {
  return fieldsIn(node).some((field) => isChanged(field) && field.value !== "");
}

export function keepDraft(field) {
  if (!field.matches(FIELDS)) return;
  const draft = {
    value: field.value,
    isTyped: !field.options && field.value !== "",
    form: idOf(field.form),
    about: field.form.elements.about?.value,
    page: thisPage(),
  };
  if (isChanged(field)) sessionStorage.setItem(keyOf(field), JSON.stringify(draft));
  else sessionStorage.removeItem(keyOf(field));
}

export function dropDraft(form) {
  form.reset();
  fieldsIn(form).forEach(keepDraft);
}

function reveal(node) {
  const fold = node.parentElement.closest("details");
  if (!fold) return;
  fold.open = true;
  reveal(fold);
}

export function restoreDrafts(node) {
  for (const field of fieldsIn(node)) {
    const draft = draftAt(keyOf(field));
    if (draft === null || isChanged(field)) continue;
    field.value = draft.value;
    reveal(field);
  }
}

// What was typed on this page in a form that it no longer has, each with a function that forgets it.
export function strandedDrafts() {
  return Object.keys(sessionStorage)
    .filter((key) => key.startsWith(PREFIX))
    .map((key) => ({ ...draftAt(key), forget: () => sessionStorage.removeItem(key) }))
    .filter((draft) => draft.isTyped && draft.page === thisPage() && !document.getElementById(draft.form));
}

// A form is sent under one number until the board has answered, so that the board can tell when it is sent again.
export function attemptOf(form) {
  const key = attemptKey(idOf(form));
  if (!sessionStorage.getItem(key)) sessionStorage.setItem(key, crypto.randomUUID());
  return sessionStorage.getItem(key);
}

export function endAttempt(form) {
  sessionStorage.removeItem(attemptKey(idOf(form)));
}

// Whether the form with that id was sent, and no answer came.
export function mayHaveArrived(id) {
  return sessionStorage.getItem(attemptKey(id)) !== null;
}
