// What surrounds every page: the navigation, and the states in which there is no page to show.
import { isPassing } from '../core/api.js';
import { h } from '../core/dom.js';
import { exactClock, sentence } from '../core/format.js';
import { showKeys } from '../core/keys.js';
import { pathTo, redraw } from '../core/screen.js';
import { isTeam, me } from '../core/session.js';
import { icon } from './icons.js';
import { empty } from './widgets.js';

const THEMES = ['system', 'light', 'dark'];

export function frame(sections, shown) {
  if (shown.error?.code === 'unauthenticated') return signedOut(shown.error);
  return [
    h('button.skip', { onclick: () => document.querySelector('main').focus() }, 'Skip to the page'),
    h('aside',
      h('a.brand', { href: '/' }, h('img', { src: '/assets/logo.svg', width: 24, height: 24, 'aria-hidden': 'true' }), 'aloft'),
      h('nav', { 'aria-label': 'Sections' }, sections.map((s) => me && !s.hidden?.() && [
        s.group && h('p', s.group),
        h('a', { href: pathTo(s.path), 'aria-current': s === shown.section && 'page' }, icon(s.path || 'overview'), s.title),
      ])),
      footer(sections, shown)),
    h('main', { tabindex: -1, key: location.pathname, 'aria-busy': String(!shown.loaded && !shown.error) }, content(shown)),
  ];
}

function content({ page, data, loaded, error, refused }) {
  if (!page) return empty('There is no such page', h('a', { href: '/' }, 'Go to the overview'));
  if (refused) return empty('You cannot see this page', explain(error));
  if (!loaded && error) return empty('This page could not be loaded', explain(error));
  if (!loaded) return h('p.loading', 'Loading…');
  return [error && h('p.notice.warn', { role: 'alert' }, `${explain(error)} This is how things stood at ${exactClock(loaded)}.`), page.view(data)];
}

function explain(error) {
  const advice = isPassing(error) && !isTeam() ? ' If it has stopped, run “aloft dashboard” again.' : '';
  return sentence(error.message).replace(/\.?$/, '.') + advice;
}

function footer(sections, { error, refused }) {
  const isStale = error && !refused;
  const { dataset } = document.documentElement;
  const nextTheme = () => {
    dataset.theme = THEMES[(THEMES.indexOf(dataset.theme) + 1) % THEMES.length];
    localStorage.setItem('theme', dataset.theme);
    redraw();
  };
  const tool = (name, label, onclick) => h('button.plain', { title: label, 'aria-label': label, onclick }, icon(name));
  return me && h('footer',
    h('div.who', h('strong', { title: me.name }, me.name), h('span.dim', me.role ?? 'own server')),
    h('div.tools',
      h('span.status', { class: isStale ? 'warn' : 'good' }, isStale ? 'Stale' : 'Live'),
      tool(dataset.theme, `Theme: ${dataset.theme}`, nextTheme),
      tool('keys', 'Keyboard shortcuts', () => showKeys(sections)),
      h('form', { method: 'post', action: '/auth/sign-out' }, tool('leave', 'Sign out'))));
}

const signedOut = (error) => h('main.alone', empty('You are signed out', [
  h('span.line', explain(error)),
  h('a.button.primary', { href: `/auth/sign-in?next=${encodeURIComponent(location.pathname + location.search)}` }, 'Sign in'),
], 'aloft dashboard'));
