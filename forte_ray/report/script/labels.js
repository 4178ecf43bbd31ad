// The field for a label. Enter takes what is typed, Escape cancels, and a class that the set lacks is confirmed first.

import { classes } from "./model.js";
import { html } from "./parts.js";
import { state, update } from "./store.js";

/** @param {string} label */
function isKnown(label) {
  const { fates, ofGroups } = state.outcome;
  return (
    !label || classes.includes(label) || [...fates.values(), ...ofGroups.values()].some((one) => one.label === label)
  );
}

/** @param {{label: string, choose: (label: string) => void, what: string}} properties */
export function LabelField({ label, choose, what }) {
  const draft = state.draft?.what === what ? state.draft : null;
  const typed = draft?.text.trim() ?? label;

  /** @param {HTMLElement} field @param {boolean} isTaken */
  function finish(field, isTaken) {
    update({ draft: null });
    if (isTaken && typed !== label) choose(typed);
    /** @type {HTMLElement | null | undefined} */ (field.closest(".actions")?.querySelector("button"))?.focus();
  }

  /** @param {KeyboardEvent & {currentTarget: HTMLInputElement}} event */
  function onKeyDown(event) {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.key === "Enter" && draft && !draft.isAsked && !isKnown(typed))
      update({ draft: { ...draft, isAsked: true } });
    else finish(event.currentTarget, event.key === "Enter");
  }

  /** Leaving the field takes a class that the set has, since picking one from the menu presses no key. */
  function onBlur() {
    if (state.draft?.what !== what) return;
    update({ draft: null });
    if (typed && typed !== label && isKnown(typed)) choose(typed);
  }

  /** @param {{currentTarget: HTMLInputElement}} event */
  const onInput = (event) => update({ draft: { what, text: event.currentTarget.value, isAsked: false } });
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onFocus = (event) => event.currentTarget.select();
  return html`<label class="relabel">Label <input list="classes" autocomplete="off" value=${draft?.text ?? label}
      aria-label=${`Label of ${what}`} onInput=${onInput} onKeyDown=${onKeyDown} onFocus=${onFocus} onBlur=${onBlur} /></label>
    ${draft?.isAsked && html`<span class="warning" role="alert">No class is called ${typed}. Press Enter again to add it.</span>`}`;
}
