// Questions and forms. They live outside the page, so no update touches them.
import { h, render } from '../core/dom.js';
import { sentence } from '../core/format.js';
import { reload } from '../core/screen.js';
import { toast } from './toast.js';

function open(title, body, { submit, danger, onsubmit }) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  const send = async (event) => {
    event.preventDefault();
    draw({ busy: true });
    try {
      await onsubmit(Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, value.trim()])));
      dialog.close();
    } catch (error) {
      draw({ problem: error.message });
    }
  };
  const draw = ({ busy, problem }) => render(dialog, h('form', { onsubmit: send },
    h('h2', title), body, problem && h('p.bad', { role: 'alert' }, sentence(problem)),
    h('div.tools',
      h('button', { type: 'button', onclick: () => dialog.close() }, submit ? 'Go back' : 'Close'),
      submit && h('button.primary', { class: danger && 'danger', disabled: busy }, submit))));
  draw({});
  dialog.setAttribute('aria-label', title);
  dialog.onclose = () => dialog.remove();
  dialog.showModal();
}

export const inform = (title, body) => open(title, body, {});

/** Asks for some fields, and stays open if save fails. */
export const form = (title, fields, submit, save) => open(title, fields, { submit, onsubmit: (values) => save(values).then(reload) });

export const field = (label, control) => h('label', label, control);
export const select = (name, options, chosen) =>
  h('select', { name }, options.map(([value, label]) => h('option', { value: String(value), selected: value === chosen }, label)));

/** A button that asks before it acts. The work goes on behind a toast. Done is a text, or a function of the work's result. */
export function confirmed(label, { question, effect, verb = label, safe, work, done }) {
  const onsubmit = () => {
    work().then((result) => (typeof done === 'function' ? done(result) : done), (error) => error).then(toast(`${question.replace('?', '')}: under way…`)).then(reload);
  };
  return h('button', { key: label, class: !safe && 'danger', onclick: () => open(question, h('p.dim', effect), { submit: verb, danger: !safe, onsubmit }) }, label);
}
