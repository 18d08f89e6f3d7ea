// A bar of GPUs: one cell for each, until there are too many to tell apart.
import { h } from '../core/dom.js';

const MOST_CELLS = 32;

/** Free is negative where it cannot be known. */
export function meter(label, { total, free }, detail) {
  const used = total - free;
  const reading = free < 0 ? `${total}, use unknown` : `${free} of ${total} free`;
  const cell = (share, isUsed) => share > 0 && h('i', { class: free < 0 ? 'unknown' : isUsed && 'used', style: `flex:${share}` });
  return h('div.meter',
    h('span.label', label, detail && h('span.dim', ' ', detail)),
    h('span.cells', { role: 'img', 'aria-label': reading },
      total > MOST_CELLS ? [cell(used, true), cell(free, false)] : Array.from({ length: total }, (_, i) => cell(1, i < used))),
    h('span.reading', { class: free <= 0 && 'dim' }, reading));
}
