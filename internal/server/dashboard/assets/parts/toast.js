// Passing messages.
import { h, render } from '../core/dom.js';
import { sentence } from '../core/format.js';

const LINGER = 4000;

/** Says that something is under way. It returns a function for the outcome: a text, or an error, which stays. */
export function toast(text) {
  const element = document.getElementById('toasts').appendChild(document.createElement('div'));
  const show = (tone, message) => render(element, h('span.status', { class: tone }), h('p', message),
    h('button.plain', { 'aria-label': 'Dismiss', onclick: () => element.remove() }, '×'));
  show('busy pulse', text);
  return (outcome) => {
    if (outcome instanceof Error) return show('bad', sentence(outcome.message));
    show('good', outcome);
    setTimeout(() => element.remove(), LINGER);
  };
}
