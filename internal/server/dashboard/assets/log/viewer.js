// A live log. It draws itself, apart from the page around it.
import { download } from '../core/api.js';
import { h, render } from '../core/dom.js';
import { number, sentence } from '../core/format.js';
import { toast } from '../parts/toast.js';
import { css } from './colours.js';
import { follow } from './follow.js';
import { LinkFinder } from './links.js';
import { Terminal } from './terminal.js';

const TAIL = 5000;
const DRAW_EVERY = 120;
const TONES = { Live: 'good pulse', Reconnecting: 'warn', Failed: 'bad' };

/**
 * Returns a function that gives the element for a log, which is the same for as long as the log is.
 * A log is {title, file, operation, request, of}. Of tells apart two things that have had the same name.
 */
export function logSlot(pageLeft) {
  let current;
  return (source) => {
    const key = JSON.stringify(source);
    if (current?.key !== key) {
      current?.replaced.abort();
      const replaced = new AbortController();
      current = { key, replaced, viewer: new Viewer(source, AbortSignal.any([pageLeft, replaced.signal])) };
    }
    return current.viewer.element;
  };
}

class Viewer {
  element = Object.assign(document.createElement('section'), { className: 'card log' });
  #terminal = new Terminal();
  #links = new LinkFinder();
  #rows = new WeakMap();
  #state = 'Connecting';
  #filter = '';
  #atEnd = true;
  #scrolledTo = 0;
  #source; #problem; #timer;

  constructor(source, signal) {
    const { operation, request } = source;
    this.#source = source;
    this.#draw();
    this.#links.load().then(() => follow(operation, { ...request, tail: TAIL, follow: true }, this, signal));
  }

  restart() {
    this.#terminal = new Terminal();
  }

  write(text) {
    this.#terminal.write(text);
    this.#drawSoon();
  }

  state(name, problem) {
    [this.#state, this.#problem] = [name, problem];
    this.#drawSoon();
  }

  #drawSoon() {
    this.#timer ??= setTimeout(() => this.#draw(), DRAW_EVERY);
  }

  #draw() {
    this.#timer = null;
    const { lines, dropped } = this.#terminal;
    const rows = lines.filter((line, i) => line.length || i < lines.length - 1).map((line) => this.#row(line));
    const matching = rows.filter((row) => !this.#filter || row.textContent.toLowerCase().includes(this.#filter));
    render(this.element,
      h('header',
        h('h2', this.#source.title), h('span.status', { class: TONES[this.#state] }, this.#state),
        h('div.tools', this.#links.view(),
          !this.#atEnd && h('button', { onclick: () => this.#jump() }, 'Jump to the end'),
          h('input', { type: 'search', placeholder: 'Filter lines', 'aria-label': 'Filter lines', oninput: (event) => this.#narrow(event.target.value) }),
          h('button', { onclick: () => this.#download() }, 'Download'))),
      h('div.lines', { tabindex: 0, role: 'log', 'aria-live': 'off', 'aria-label': this.#source.title, onscroll: (event) => this.#scrolled(event.target) },
        dropped > 0 && h('p.dim', `Showing the last ${number(rows.length)} lines. Download has them all.`),
        matching,
        !matching.length && !this.#problem && h('p.dim', this.#filter ? 'No line matches.' : 'No output.'),
        this.#problem && h('p.bad', sentence(this.#problem))));
    const box = this.element.lastChild;
    if (this.#atEnd) box.scrollTop = box.scrollHeight;
    this.#scrolledTo = box.scrollTop;
  }

  #row(line) {
    const row = this.#rows.get(line) ?? { element: document.createElement('div') };
    if (row.edits !== line.edits) {
      render(row.element, line.runs.map(({ text, style }) => (css(style) ? h('span', { style: css(style) }, text) : text)));
      if (line !== this.#terminal.lines.at(-1)) { // which may end in half an address
        this.#links.scan(row.element.textContent);
        row.edits = line.edits;
      }
      this.#rows.set(line, row);
    }
    return row.element;
  }

  #scrolled(box) {
    if (box.scrollTop === this.#scrolledTo) return;
    this.#atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    this.#drawSoon();
  }

  #jump() {
    this.#atEnd = true;
    this.#draw();
    this.element.lastChild.focus();
  }

  #narrow(text) {
    this.#filter = text.toLowerCase();
    this.#drawSoon();
  }

  async #download() {
    const { file, operation, request } = this.#source;
    const done = toast('Fetching the whole log…');
    try {
      await download(operation, request, `${file}.log`);
      done('Downloaded the log.');
    } catch (error) {
      done(error);
    }
  }
}
