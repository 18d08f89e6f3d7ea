// Turns a program's output into styled lines, as a terminal would, in bounded memory.
import { PLAIN, restyle } from './colours.js';

const MAX_LINES = 5000;
const MAX_COLUMNS = 4000; // a longer line is broken
const MAX_WEIGHT = 1_000_000; // in characters, with RUN_WEIGHT for each change of style
const RUN_WEIGHT = 25;

// Text; a control sequence; a string for the terminal itself, such as a title; any other escape; a control character.
const TOKEN = /([^\0-\x08\n-\x1f\x7f-\x9f]+)|\x1b\[([0-?]{0,64})[ -/]{0,4}([@-~])|\x1b[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\x1b[ -/]{0,4}[0-~]|[^]/g;
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]PX^_][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})$/;

const newLine = () => ({ runs: [], length: 0, edits: 0 });

export class Terminal {
  /** Each has runs of {text, style}, and counts its edits. */
  lines = [newLine()];
  dropped = 0;
  #row = 0;
  #column = 0;
  #style = PLAIN;
  #held = '';

  write(chunk) {
    const text = this.#held + chunk;
    this.#held = UNFINISHED.exec(text)?.[0] ?? '';
    for (const [token, printable, parameters, command] of text.slice(0, text.length - this.#held.length).matchAll(TOKEN)) {
      if (printable) this.#print(printable);
      else if (command) this.#control(command, parameters);
      else if (token === '\n') this.#feed();
      else if (token === '\r') this.#column = 0;
      else if (token === '\b') this.#column = Math.max(0, this.#column - 1);
    }
    this.#trim();
  }

  #print(text) {
    // Unlike a terminal, a line that starts again starts empty, or a short progress bar would leave half of aloft's prefix.
    if (this.#column === 0) this.#overwrite(0, Infinity, '');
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

  #feed() {
    this.#column = 0;
    if (++this.#row === this.lines.length) this.lines.push(newLine());
  }

  #control(command, parameters) {
    const n = parseInt(parameters, 10) || 0;
    const steps = Math.max(1, n);
    if (command === 'm') this.#style = restyle(this.#style, parameters);
    else if (command === 'K' && n === 1) this.#overwrite(0, this.#column, ' '.repeat(this.#column));
    else if (command === 'K') this.#overwrite(n === 2 ? 0 : this.#column, Infinity, '');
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
