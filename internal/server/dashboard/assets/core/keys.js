// Keyboard shortcuts.
import { inform } from '../parts/dialog.js';
import { h } from './dom.js';
import { go, pathTo } from './screen.js';

export function listenForKeys(sections) {
  let afterG = false;
  addEventListener('keydown', (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog[open]')) return;
    if (event.target.matches('input, select')) {
      if (event.key === 'Escape') event.target.blur();
      return;
    }
    const section = afterG && sections.find((s) => s.key === event.key && !s.hidden?.());
    afterG = !afterG && event.key === 'g';
    if (section) go(pathTo(section.path));
    else if (event.key === '/') document.querySelector('input[type=search]')?.focus();
    else if (event.key === 'j' || event.key === 'k') moveRow(event.key === 'j' ? 1 : -1);
    else if (event.key === '?') showKeys(sections);
    else return;
    event.preventDefault();
  });
}

function moveRow(step) {
  const rows = [...document.querySelectorAll('tbody tr')].filter((row) => row.querySelector('a, button'));
  const at = rows.indexOf(document.activeElement.closest('tr'));
  rows[Math.max(0, at + step)]?.querySelector('a, button').focus();
}

export function showKeys(sections) {
  const keys = [
    ['/', 'Filter'], ['j', 'Next row'], ['k', 'Previous row'], ['← →', 'Read along a chart'],
    ...sections.filter((s) => !s.hidden?.()).map((s) => [`g ${s.key}`, s.title]),
  ];
  inform('Keyboard shortcuts', h('dl.keys', keys.map(([presses, effect]) =>
    h('div', h('dt', effect), h('dd', presses.split(' ').map((key) => h('kbd', key)))))));
}
