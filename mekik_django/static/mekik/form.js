/** `genui-form`, and reading any form's values. */

import { h, isObject, list, oneOf, optional, records, t, text } from "./dom.js";

const INPUT_TYPES = "text email number tel url password search date time datetime-local month week color range hidden";

/** A form's named fields. A lone checkbox is a boolean; checkboxes that share a name give a list. */
export function formValues(form) {
  const controls = [...form.querySelectorAll("input[name], select[name], textarea[name]")];
  const values = new Map();
  for (const control of controls.filter(({ type }) => !["submit", "button", "reset"].includes(type))) {
    const { name, type, value, checked } = control;
    const group = controls.filter((other) => other.name === name);
    if (type === "select-multiple")
      values.set(
        name,
        Array.from(control.selectedOptions, (option) => option.value),
      );
    else if (type === "checkbox" && group.length === 1) values.set(name, checked);
    else if (type === "checkbox")
      values.set(
        name,
        group.filter((box) => box.checked).map((box) => box.value),
      );
    else if (type !== "radio" || checked) values.set(name, value);
  }
  return Object.fromEntries(values);
}

function select(field, common) {
  const chosen = (Array.isArray(field.value) ? field.value : [field.value]).map(text);
  const options = records(field.options, "label").map(({ label, value = label }) => [text(value), text(label)]);
  if (!field.multiple && !options.some(([value]) => value === "")) options.unshift(["", text(field.placeholder)]);
  const option = ([value, label]) => h("option", { value, selected: chosen.includes(value) }, label);
  return h("select", { ...common, multiple: Boolean(field.multiple) }, options.map(option));
}

function control(field, common) {
  const { type, value, placeholder, min, max } = field;
  if (type === "select" || (type === "radio" && field.options)) return select(field, common);
  if (type === "textarea") return h("textarea", { ...common, placeholder, rows: 3 }, text(value));
  if (type === "checkbox") return h("input", { ...common, type, checked: [true, "true", "on"].includes(value) });
  // Without a step, a number field refuses decimals.
  const step = field.step ?? (type === "number" ? "any" : null);
  const attributes = { type: oneOf(type, INPUT_TYPES.split(" ")), value: text(value), placeholder, min, max, step };
  return h("input", { ...common, ...attributes });
}

/** Refuse a required field that holds only spaces, which a browser would accept. */
function refuseBlank(input) {
  const isBlank = input.required && input.type !== "password" && /^\s+$/.test(input.value);
  input.setCustomValidity(isBlank ? t("Enter more than spaces.") : "");
}

let fieldCount = 0;

function row(field) {
  const id = `field-${++fieldCount}`;
  const input = control(field, {
    id,
    name: text(field.name),
    required: Boolean(field.required),
    disabled: Boolean(field.disabled),
    "aria-describedby": `${id}-notes`,
  });
  const label = h("label", { for: id }, text(field.label ?? field.name));
  const errors = h("p.field-error");
  const notes = h("div.field-notes", { id: `${id}-notes` }, optional("p.muted", field.help), errors);
  const parts = field.type === "checkbox" ? h("div.check", null, input, label) : [label, input];
  return { input, errors, element: h("div.field", { hidden: field.type === "hidden" }, parts, notes) };
}

/**
 * With `sendWith`, the buttons of the form's pause send its fields. The form then needs no button of its own, provided
 * that one of them has the value `{approved: true}`, to which the fields can be added.
 */
export function form({ fields, title, buttonText, sendWith }, context) {
  const answered = sendWith === "decision" ? context.answer?.data : context.answer;
  const hasOwnButton = !(sendWith && records(context.pause?.actions, "label").some(({ value }) => value?.approved === true));
  const described = records(fields, "name");
  const rowsFor = (given) =>
    described.map((field) =>
      row(isObject(given) && Object.hasOwn(given, text(field.name)) ? { ...field, value: given[field.name] } : field),
    );
  const rows = rowsFor(answered);
  const label = text(buttonText) || t("Submit");
  const general = h("p.field-error", { role: "alert" });
  const button = h("button.button.primary", { type: "submit" }, label);

  function showErrors(errors) {
    const left = new Map(Object.entries(errors).map(([name, texts]) => [name, list(texts).map(text).join(" ")]));
    for (const { input, errors: place } of rows.filter((shown) => !shown.element.hidden)) {
      place.textContent = left.get(input.name) ?? "";
      input.setAttribute("aria-invalid", String(left.delete(input.name)));
    }
    general.textContent = [...left.values()].join(" ");
    rows.find(({ errors: place }) => place.textContent)?.input.focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    if (!hasOwnButton) return;
    showErrors({});
    const values = formValues(event.target);
    const secrets = rows.filter(({ input }) => input.type === "password").map(({ input }) => input.name);
    const keep = Object.fromEntries(Object.entries(values).filter(([name]) => !secrets.includes(name)));
    context.submit("form_submit", values, keep);
  }

  function showSent(isSent) {
    for (const [at, { input }] of rows.entries()) input.disabled = isSent || Boolean(described[at].disabled);
    button.disabled = isSent;
    button.textContent = isSent ? t("Sent") : label;
  }

  function onaccepted({ detail }) {
    rowsFor(detail).forEach((filled, at) => {
      rows[at].element.replaceWith(filled.element);
      rows[at] = filled;
    });
    showSent(true);
  }

  const children = [optional("h3.title", title), rows.map(({ element }) => element), general, hasOwnButton && button];
  const listeners = {
    onsubmit,
    oninput: ({ target }) => refuseBlank(target),
    "onmekik-invalid": (event) => showErrors(event.detail),
    "onmekik-accepted": onaccepted,
    "onmekik-asked-again": () => showSent(false),
  };
  return h("form.card.form", listeners, children);
}
