// Turns a program's output into styled lines, as a terminal would, in bounded memory.
import { PLAIN, restyle } from './colours.js';

const MAX_LINES = 5000;
const MAX_COLUMNS = 4000; // a longer line is broken
const MAX_WEIGHT = 1_000_000; // in characters, with RUN_WEIGHT for each change of style
const RUN_WEIGHT = 25;

// Text; a control sequence; a string for the terminal itself, such as a title; any other escape; a control character.
const TOKEN = /([^\0-\x08\n-\x1f\x7f-\x9f]+)|\x1b\[([0-?]{0,64})[ -/]{0,4}([@-~])|\x1b[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\x1b[ -/]{0,4}[0-~]|[^]/g;
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]PX^_][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})$/;

// The label that aloft puts before each line of a node's output.
const LABEL = /^\(.{0,300}?pid=\d+[^()]*\) /;

const textOf = (line) => line.runs.map((run) => run.text).join('');
// Margin is the length of a line's label, once a carriage return has made it matter.
const newLine = () => ({ runs: [], length: 0, edits: 0, margin: 0 });

export class Terminal {
  /** Each has runs of {text, style}, and counts its edits. */
  lines = [newLine()];
  dropped = 0;
  #row = 0;
  #column = 0;
  #style = PLAIN;
  #held = '';
  /** The unfinished progress bar that each label last wrote. */
  #bars = new Map();
  #isBackAtBar = false;
  #lastLabel;

  write(chunk) {
    const text = this.#held + chunk;
    this.#held = UNFINISHED.exec(text)?.[0] ?? '';
    for (const [token, printable, parameters, command] of text.slice(0, text.length - this.#held.length).matchAll(TOKEN)) {
      if (printable) this.#print(printable);
      else if (command) this.#control(command, parameters);
      else if (token === '\n') this.#feed();
      else if (token === '\r') this.#return();
      else if (token === '\b') this.#column = Math.max(0, this.#column - 1);
    }
    this.#trim();
  }

  #print(text) {
    // Unlike a terminal, a line that starts again starts empty, or a short progress bar would leave half of a longer one.
    const line = this.lines[this.#row];
    if (this.#column === line.margin) this.#overwrite(line.margin, Infinity, '');
    line.isRedrawn ||= line.hasReturned;
    while (text) {
      if (this.#column >= MAX_COLUMNS) this.#feed();
      const part = text.slice(0, MAX_COLUMNS - this.#column);
      this.#overwrite(this.#column, this.#column + part.length, part);
      this.#column += part.length;
      text = text.slice(part.length);
    }
  }

  #overwrite(from, to, text) {
    const line = this.lines[this.#row];
    const gap = ' '.repeat(Math.max(0, from - line.length));
    const after = to >= line.length ? [] : slice(line.runs, to, line.length);
    if (from < line.length) line.runs = slice(line.runs, 0, from);
    if (text) line.runs.push({ text: gap + text, style: this.#style });
    line.runs.push(...after);
    line.edits++;
    line.length = Math.max(text ? from + text.length : Math.min(from, line.length), after.length ? line.length : 0);
  }

  // The merged log breaks a node's progress bar whenever another node writes. The bar goes on in the line where it began.
  #return() {
    const line = this.lines[this.#row];
    if (!line.hasReturned) {
      const label = LABEL.exec(textOf(line))?.[0] ?? '';
      Object.assign(line, { hasReturned: true, margin: label.length });
      const isBar = line.length === label.length || /\d%/.test(textOf(line));
      const wasBroken = isBar && this.#bars.has(label) && label !== this.#lastLabel && this.#row === this.lines.length - 1;
      const row = wasBroken ? this.lines.lastIndexOf(this.#bars.get(label)) : -1;
      if (row >= 0) [this.lines[row], this.#row, this.#isBackAtBar] = [this.lines.pop(), row, true];
    }
    this.#column = line.margin;
  }

  #noteBar(line) {
    if (!line.hasReturned && !this.#bars.size) return;
    const text = textOf(line);
    const label = LABEL.exec(text)?.[0];
    const isUnfinished = line.hasReturned && (line.isRedrawn || /\d%/.test(text)) && !text.includes('100%');
    if (label && isUnfinished) this.#bars.set(label, line);
    else this.#bars.delete(label);
    this.#lastLabel = label;
  }

  #feed() {
    this.#noteBar(this.lines[this.#row]);
    if (this.#isBackAtBar) [this.#row, this.#isBackAtBar] = [this.lines.length - 1, false];
    this.#column = 0;
    if (++this.#row === this.lines.length) this.lines.push(newLine());
  }

  #control(command, parameters) {
    const n = parseInt(parameters, 10) || 0;
    const steps = Math.max(1, n);
    if (command === 'm') this.#style = restyle(this.#style, parameters);
    else if (command === 'K' && n === 1) this.#overwrite(0, this.#column, ' '.repeat(this.#column));
    else if (command === 'K') this.#overwrite(n === 2 ? this.lines[this.#row].margin : this.#column, Infinity, '');
    else if (command === 'A') this.#row = Math.max(0, this.#row - steps);
    else if (command === 'B') this.#row = Math.min(this.lines.length - 1, this.#row + steps);
    else if (command === 'C') this.#column = Math.min(MAX_COLUMNS, this.#column + steps);
    else if (command === 'D') this.#column = Math.max(0, this.#column - steps);
    else if (command === 'G') this.#column = Math.min(MAX_COLUMNS, steps - 1);
  }

  #trim() {
    let first = this.lines.length;
    for (let weight = 0; first > 0 && this.lines.length - first < MAX_LINES && weight < MAX_WEIGHT;) {
      const line = this.lines[--first];
      weight += line.length + line.runs.length * RUN_WEIGHT;
    }
    this.lines.splice(0, first);
    if (this.#bars.size > MAX_LINES) this.#bars.clear();
    this.dropped += first;
    this.#row = Math.max(0, this.#row - first);
  }
}

function slice(runs, from, to) {
  let at = 0;
  return runs.flatMap(({ text, style }) => {
    const part = text.slice(Math.max(0, from - at), Math.max(0, to - at));
    at += text.length;
    return part ? [{ text: part, style }] : [];
  });
}
