/** One interrupt: its question, its component and buttons, and afterwards its outcome (PROTOCOL.md §4). */

import { facts } from "./cards.js";
import { h, icon, isObject, list, optional, records, t, text } from "./dom.js";
import { formValues } from "./form.js";
import { heldCall } from "./traces.js";

const QUESTION_KEYS = ["title", "message", "question", "text"];
/** The `event` of a pause that `mekik.ask` opened. */
const ASK = "typed_answer";
const CONTROLS = "button, input, select, textarea, [component-event], [mekik-event], [data-event]";

// The server may store an answer's keys in another order.
const sortKeys = (_, value) =>
  isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
const same = (one, other) => JSON.stringify(one, sortKeys) === JSON.stringify(other, sortKeys);

const approves = (value) => value === true || value === "Approve" || value?.approved === true;

const rejects = (value) => [false, "Reject", "Cancel"].includes(value) || value?.approved === false;

/** The server labels its own buttons in English. */
function inOwnLanguage(label) {
  const translated = new Map(Object.entries({ Approve: t("Approve"), Reject: t("Reject"), Cancel: t("Cancel") }));
  return translated.get(label) ?? text(label);
}

/** The answer that gives a button's value together with a form's fields (PROTOCOL.md §5). */
function withFields(value, fields, sendWith) {
  if (sendWith === "decision") return approves(value) ? { ...value, data: fields } : value;
  return { ...fields, ...(isObject(value) ? value : { $button: value }) };
}

/**
 * Whether the pause is only a question, as from LangGraph's `interrupt("Which city?")`, and so takes a typed answer. A
 * lone `title` does not count: `mekik.approve` sends that, and wants a yes or a no.
 */
function isBareQuestion({ payload, ui, actions, event, tool }) {
  const [[key, words] = [], ...others] = isObject(payload) ? Object.entries(payload) : [["question", payload]];
  const asks = typeof words === "string" && key !== "title" && QUESTION_KEYS.includes(key) && !others.length;
  return asks && !ui && !list(actions).length && !event && !tool;
}

function controlsIn(root) {
  const hosts = [...root.querySelectorAll("*")].filter((element) => element.shadowRoot);
  return [...root.querySelectorAll(CONTROLS), ...hosts.flatMap((host) => controlsIn(host.shadowRoot))];
}

/** The pause's component, with the rest of its payload around it. An agent's approval has a tool and its arguments. */
function around(shown, fields) {
  const key = ["params", "args"].find((name) => isObject(fields[name]));
  if (!key || typeof fields.tool !== "string") return [facts(fields), shown];
  const { tool, [key]: params, ...rest } = fields;
  // The component may leave arguments out, so whoever approves can also unfold the whole call.
  return [facts(rest), shown || facts(params), heldCall(tool, params)];
}

export class Pause {
  element = h("section.pause", { tabindex: -1 });
  #id;
  #data;
  #client;
  #registry;
  #outside;
  #isRepeatedClick;
  #resolution = null;
  /** How far this tab's own answer has come. */
  #progress;
  #actions = [];
  #body;
  #footer;
  #withdraw = h("button.withdraw", { type: "button", onclick: () => this.#withdrawRequest() }, t("Withdraw"));

  /** `context` is the one that its component would have outside a pause. */
  constructor(id, data, { client, registry, context, isRepeatedClick }) {
    this.#id = id;
    this.#data = data;
    this.#client = client;
    this.#registry = registry;
    this.#outside = context;
    this.#isRepeatedClick = isRepeatedClick;
    this.draw();
  }

  get component() {
    return this.#data.ui?.component;
  }

  resolve({ answer, withdrawn, timedOut }) {
    this.#resolution = { answer, withdrawn, timedOut };
    this.draw();
  }

  /** Hand a refused answer's errors to the form. False if there is no form to show them. */
  showErrors(errors) {
    const form = this.element.querySelector("form.form");
    this.update();
    form?.dispatchEvent(new CustomEvent("mekik-invalid", { detail: errors }));
    return Boolean(form);
  }

  draw() {
    const { payload, ui, actions, event, tool } = this.#data;
    const fields = isObject(payload) ? payload : { title: payload };
    const key = QUESTION_KEYS.find((name) => text(fields[name]));
    const { [key]: title, ...rest } = fields;
    const question = text(title) || (ui || event || tool ? "" : t("Approval required"));
    const shown = ui && this.#registry.render("component", ui.component, ui.props, this.#context());
    const defaults = [
      { label: t("Approve"), value: "Approve" },
      { label: t("Cancel"), value: "Cancel" },
    ];
    // A component with nothing to press would leave the pause with no way to answer it.
    if (event || tool) this.#actions = [];
    else if (list(actions).length) this.#actions = records(actions, "label");
    else this.#actions = shown && controlsIn(shown).length ? [] : defaults;
    const field = (event === ASK || isBareQuestion(this.#data)) && this.#textField(question);
    const hasPrimary = field || shown?.querySelector(".button.primary");
    const button = ({ label, value = label }, index) =>
      h(
        index || hasPrimary ? "button.button" : "button.button.primary",
        { type: "button", onclick: () => this.#press(value) },
        inOwnLanguage(label),
      );
    const buttons = this.#actions.length > 0 && h("div.choices.actions", null, this.#actions.map(button));
    this.#body = h("fieldset", null, optional("h3.title", question), ...around(shown, rest), field, buttons);
    this.#footer = h("p.outcome");
    this.element.classList.toggle("bare", !this.#body.hasChildNodes());
    this.element.setAttribute("aria-label", question || t("Approval required"));
    this.element.replaceChildren(this.#body, this.#footer, ...(this.#isForStaff ? [this.#withdraw] : []));
    delete this.element.dataset.state;
    this.update();
  }

  #textField(question) {
    const input = h("input", { type: "text", dir: "auto", required: true, "aria-label": question || t("Your answer") });
    const onsubmit = (event) => {
      event.preventDefault();
      const words = input.value.trim();
      if (!words) return;
      // For the first open `ask`, the text is sent as a message, which the server takes as its answer. Unlike an
      // answer, a message goes to staff while they hold the conversation.
      const [firstAsk] = [...this.#client.pending].find(([, data]) => data.event === ASK) ?? [];
      if (firstAsk !== this.#id) return this.#answer(words);
      this.#outside.choose(words);
      input.value = "";
    };
    return h("form.field.in-words", { onsubmit }, input, h("button.button.primary", { type: "submit" }, t("Answer")));
  }

  /** Follow the client's state without drawing again, which would lose what was typed. */
  update() {
    let state = this.#resolution ? "resolved" : "closed";
    if (this.#client.pending.has(this.#id)) state = this.#client.isAnswered(this.#id) ? "answered" : "open";
    this.#withdraw.hidden = !(state === "open" && this.#isForStaff && this.#client.canWithdraw);
    this.#withdraw.disabled = this.#client.status !== "open";
    const progress = this.#client.answerState(this.#id);
    if (state === this.element.dataset.state && progress === this.#progress) return;
    this.#progress = progress;
    const hadFocus = this.element.matches(":focus-within");
    this.element.dataset.state = state;
    this.#body.disabled = state !== "open";
    if (hadFocus && state !== "open") this.element.focus({ preventScroll: true });
    const { tool, event } = this.#data;
    // For a client tool, its trace shows how the pause ended. For an event, the component that sent it does.
    const isToldElsewhere = state !== "open" && Boolean(tool || (event && !this.#isForStaff));
    this.element.hidden = !this.#body.hasChildNodes() && (isToldElsewhere || event === "waiting");
    const [symbol, label] = this.#outcome(state);
    const late = progress === "late" && !tool && h("small", null, t("Your answer came too late, and was not used."));
    this.#footer.replaceChildren(...(label ? [icon(symbol), h("span", null, label, late && " ", late)] : []));
  }

  get #isForStaff() {
    return this.#data.event === "staff_decision";
  }

  #outcome(state) {
    const { tool, event } = this.#data;
    if (state === "answered") return ["clock", this.#progressInWords()];
    if (state === "closed") return ["dash", t("No longer waiting for an answer")];
    if (state === "resolved") return this.#decision();
    if (this.#isForStaff) return ["clock", t("Waiting for staff")];
    if (tool) return ["clock", t("Waiting for this page to run %(name)s", { name: tool.name })];
    return event && event !== ASK ? ["clock", t("Waiting for you")] : [];
  }

  #progressInWords() {
    if (this.#progress === "queued") return t("Not sent yet. Your answer goes out when the connection is back.");
    return this.#progress === "sending" ? t("Sending your answer…") : t("Answer sent");
  }

  #decision() {
    const { answer, withdrawn, timedOut } = this.#resolution;
    if (withdrawn) return ["dash", t("Withdrawn")];
    const label = this.#labelOf(answer);
    if (timedOut) {
      const hasDefault = label && this.#data.event !== ASK;
      return ["clock", hasDefault ? t("No answer in time. Taken as: %(answer)s", { answer: label }) : t("No answer in time")];
    }
    // The customer's answer to an `ask` is shown below it as a message. An answer that staff gave is not shown.
    if (this.#data.event === ASK) return [];
    if (this.#isForStaff) {
      if (approves(answer)) return ["check", t("Approved by staff")];
      if (rejects(answer)) return ["cross", t("Rejected by staff")];
      return ["info", label ? t("Staff answered: %(answer)s", { answer: label }) : t("Staff have answered")];
    }
    if (!label) return ["check", t("Answered")];
    // We cannot tell whether a button such as "Never mind" means yes or no, so it gets a neutral symbol.
    const symbol = (approves(answer) && "check") || (rejects(answer?.$button ?? answer) && "cross") || "info";
    return [symbol, t("Answered: %(answer)s", { answer: label })];
  }

  #labelOf(answer) {
    const isFrom = (value) =>
      same(value, answer) || (this.#sendWith === "button" && same(withFields(value, answer, "button"), answer));
    const action = this.#actions.find(({ label, value = label }) => isFrom(value));
    const verdict = (approves(answer) && "Approve") || (rejects(answer) && "Reject") || "";
    return inOwnLanguage(action?.label ?? (typeof answer === "string" ? answer : verdict));
  }

  get #sendWith() {
    return this.component === "genui-form" && this.#data.ui.props?.sendWith;
  }

  #press(value) {
    const form = this.#sendWith && this.element.querySelector("form.form");
    if (!form) return this.#answer(value);
    return (!approves(value) || form.reportValidity()) && this.#answer(withFields(value, formValues(form), this.#sendWith));
  }

  #answer(value) {
    return !this.#isRepeatedClick() && this.#client.answer(this.#id, value);
  }

  #withdrawRequest() {
    if (!this.#isRepeatedClick()) this.#client.withdraw(this.#id);
  }

  #context() {
    const outside = this.#outside;
    const context = { ...outside, pause: this.#data, answer: this.#resolution?.answer };
    const whileOpen =
      (act) =>
      (...values) =>
        this.#client.pending.has(this.#id) && act(...values);
    const emit = whileOpen(outside.emit);
    if (this.#data.event || this.#data.tool) return { ...context, emit, submit: whileOpen(outside.submit) };
    return {
      ...context,
      choose: (value) => this.#answer(value),
      submit: (_, payload) => this.#answer(payload),
      // Markup cannot know the interrupt's id, so a `submit` without one answers the pause that shows it.
      emit: (type, payload, scope) =>
        type === "submit" && payload?.id !== this.#id ? this.#answer(payload) : emit(type, payload, scope),
    };
  }
}
