// The small pieces that pages are made of.
import { h } from '../core/dom.js';
import { moment, money, relative, sentence } from '../core/format.js';
import { choice, choose, pathTo, reload } from '../core/screen.js';
import { toast } from './toast.js';

const TONES = [
  ['good', /^(UP|READY|SUCCEEDED|IN_USE|ACTIVE|DONE)$/],
  ['busy pulse', /^(RUNNING|STARTING|LAUNCHING|PROVISIONING|SETTING_UP|\w+_INIT)$/],
  ['warn', /^(INIT|RECOVERING|PREEMPTED|LOST|NOT_READY|AUTOSTOPPING|CANCELLING|SHUTTING_DOWN|REFUSED)$/],
  ['bad', /^(FAILED|ROLLED_BACK)/],
];

export const statusText = (name) => sentence(name.toLowerCase().replaceAll('_', ' '));

/** A state, as the command line names it. */
export const status = (name, why) => h('span.status', { class: TONES.find(([, names]) => names.test(name))?.[0], title: why }, statusText(name));

export const none = h('span.dim', '–');
export const when = (time) => (time ? h('time', { datetime: time, title: moment(time) }, relative(time)) : none);
export const price = (usd, unit = '') => (usd ? money(usd) + unit : none);
export const link = (section, name, text = name) => h('a.name', { href: pathTo(section, name), title: text }, text);
export const clipped = (text) => (text ? h('span.clipped', { title: text }, text) : none);
export const wrapped = (text) => (text ? h('span.wraps', text) : none);
export const notice = (text, tone = 'warn') => text && h('p.notice', { class: tone }, sentence(text));

export const heading = (title, ...tools) => h('header.heading', h('h1', title), h('div.tools', tools));

export const itemHeading = ([path, section], title, state, ...tools) =>
  h('header.heading', h('a.crumb', { href: pathTo(path) }, section), h('h1', title), state, h('div.tools', tools));

export const card = (title, body, ...tools) => h('section.card', title && h('header', h('h2', title), h('div.tools', tools)), body);

/** Each is [label, value, detail, address]; the last two may be left out. */
export const figures = (...all) => h('div.figures', all.map(([label, value, detail, href]) =>
  h(href ? 'a.card' : 'div.card', { href }, h('span.dim', label), h('strong', value), h('span.dim', detail))));

/** Each is [label, value]. One without a value is left out. */
export const facts = (...all) => h('dl.card.facts', all.map(([label, value]) => (value ? h('div', h('dt', label), h('dd', value)) : null)));

export const source = (title, text) => text && h('details.card', h('summary', title), h('pre', text));

export const empty = (title, advice, commandLine) => h('div.empty', h('h2', title), h('p.dim', advice), commandLine && copyable(commandLine));

/** Stands in for what only a thing's owner may see. */
export const withheld = (owner, noun, what) => card(null, empty(`This is ${owner}’s ${noun}`, `Its ${what} are for its owner and admins.`));

export function copyable(text) {
  const copy = async ({ currentTarget }) => {
    getSelection().selectAllChildren(currentTarget.previousSibling);
    // Only a secure page has the clipboard.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    toast()(copied ? 'Copied.' : 'Selected, for you to copy.');
  };
  return h('span.copyable', h('code', text), h('button.plain', { type: 'button', onclick: copy }, 'Copy'));
}

export const filterBox = () =>
  h('input', { type: 'search', placeholder: 'Filter', 'aria-label': 'Filter', value: choice('q'), oninput: (event) => choose('q', event.target.value) });

/** The items whose texts have every word of the filter box. */
export function filtered(items, textsOf) {
  const words = choice('q').toLowerCase().split(/\s+/);
  return items.filter((item) => words.every((word) => textsOf(item).join(' ').toLowerCase().includes(word)));
}

/** The chosen one of some [value, label] options, or else the usual one, or else the first. */
export const picked = (name, options, usual = options[0][0]) => options.find(([value]) => String(value) === choice(name))?.[0] ?? usual;

export const picker = (name, options, usual) => h('div.picker', { role: 'group', 'aria-label': sentence(name) }, options.map(([value, label]) =>
  h('button', { 'aria-pressed': String(value === picked(name, options, usual)), onclick: () => { choose(name, value); reload(); } }, label)));
