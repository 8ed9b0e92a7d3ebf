// What is typed and not yet sent. It is kept for this tab under its form's id, which names what the form is about.
// So it outlasts a reload or a visit to another page, and never turns up under another question.

const FIELDS = "form[method=post] :is(textarea, select, input:not([type=hidden]))";

const fieldsIn = (node) => [...(node.querySelectorAll?.(FIELDS) ?? [])];
const keyOf = (field) => `${field.form.getAttribute("id")} ${field.name}`;

function isChanged(field) {
  if (field.options) return !field.selectedOptions[0].defaultSelected;
  return field.value !== field.defaultValue;
}

export function hasDraft(node) {
  return fieldsIn(node).some(isChanged);
}

export function keepDraft(field) {
  if (!field.matches(FIELDS)) return;
  if (isChanged(field)) sessionStorage.setItem(keyOf(field), field.value);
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
    const draft = sessionStorage.getItem(keyOf(field));
    if (draft === null || isChanged(field)) continue;
    field.value = draft;
    reveal(field);
  }
}
