// Tables that sort.
import { h } from '../core/dom.js';
import { number } from '../core/format.js';
import { choice, choose } from '../core/screen.js';

const PAGE = 200;

/**
 * A column is {title, cell, sort, numeric}, where cell and sort are functions of a row; false leaves it out.
 * The name tells the table's choices from another's, keyOf tells rows apart, and current is the key of one to mark.
 */
export function table(name, allColumns, rows, keyOf, current) {
  const columns = allColumns.filter((c) => c?.cell);
  const remarkOn = allColumns.find((c) => c?.remark)?.remark ?? (() => null);
  const limit = Number(choice(`${name}-rows`)) || PAGE;
  const order = choice(`${name}-order`);
  const sortedBy = columns.find((c) => c.sort && [c.title, `-${c.title}`].includes(order));
  const descending = order.startsWith('-');
  if (sortedBy) rows = rows.toSorted((a, b) => compare(sortedBy.sort(a), sortedBy.sort(b)) * (descending ? -1 : 1));

  const head = (c) => h('th', { scope: 'col', class: classOf(c), 'aria-sort': c === sortedBy && (descending ? 'descending' : 'ascending') },
    c.sort ? h('button', { onclick: () => choose(`${name}-order`, order === c.title ? `-${c.title}` : c.title) }, c.title) : c.title);
  const lines = (row) => {
    const [key, marked] = [keyOf(row), keyOf(row) === current && 'current'];
    return [
      h('tr', { key, class: marked }, columns.map((c) => h('td', { class: classOf(c) }, c.cell(row)))),
      remarkOn(row) && h('tr.remark', { key: `${key} remark`, class: marked }, h('td', { colspan: columns.length }, h('p', remarkOn(row)))),
    ];
  };
  return h('div.scrolls',
    h('table',
      h('thead', h('tr', columns.map(head))),
      h('tbody', rows.slice(0, limit).flatMap(lines))),
    !rows.length && h('p.aside', 'Nothing matches.'),
    rows.length > limit && h('p.aside', h('button', { onclick: () => choose(`${name}-rows`, limit + PAGE) }, `Show more of ${number(rows.length)}`)));
}

const classOf = (c) => (c.pinned ? 'pinned' : c.numeric && 'numeric');
const compare = (a, b) => (typeof a === 'number' ? a - b : String(a ?? '').localeCompare(b ?? '', undefined, { numeric: true }));

/** A column that is sorted by a value, and by default shows it. */
export const column = (title, sort, cell = sort) => ({ title, sort, cell });
export const numeric = (title, sort, cell = sort) => ({ title, sort, cell, numeric: true });
/** In place of a column, a text of any length under each row that has one. */
export const remarks = (remark) => ({ remark });
/** The buttons stay in view when the table is too wide for the screen. */
export const actions = (buttons) => ({ title: h('span.unseen', 'Actions'), pinned: true, cell: (row) => h('div.tools', buttons(row)) });
