// Finds the addresses in a log that dashboard.external_links names.
import { list } from '../core/api.js';
import { h } from '../core/dom.js';

const ADDRESS = /https?:\/\/[^\s"'<>]*[^\s"'<>.,;:)\]]/g;

export class LinkFinder {
  #rules = [];

  async load() {
    this.#rules = (await list('dashboard/links').catch(() => [])).map(({ label, regex }) => {
      try {
        return { label, pattern: new RegExp(regex.replaceAll('(?P<', '(?<')) };
      } catch (error) {
        return { label, problem: error.message };
      }
    });
  }

  scan(text) {
    for (const rule of this.#rules) {
      rule.address ??= rule.pattern && text.match(ADDRESS)?.find((address) => rule.pattern.test(address));
    }
  }

  view() {
    return this.#rules.map(({ label, address, problem }) => (problem
      ? h('span.bad', { title: problem }, `dashboard.external_links: the regex of ${label} cannot be used`)
      : address && h('a.button', { href: address, title: address, target: '_blank', rel: 'noopener noreferrer' }, label, ' ↗')));
  }
}
