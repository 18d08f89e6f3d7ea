// Shows the page that the address names, and keeps it up to date.
//
// A page is a function of an item's name and a signal that fires when it is left.
// It returns {load, view}: load fetches its data, and view describes that.
import { render } from './dom.js';
import { identify } from './session.js';

const POLL = 3000;

let sections, frame, shown, timer;

export function start(allSections, frameView) {
  [sections, frame] = [allSections, frameView];
  history.scrollRestoration = 'manual'; // the browser would try before the page has its data
  addEventListener('popstate', open);
  addEventListener('scrollend', keepScroll);
  addEventListener('click', followLink);
  document.addEventListener('visibilitychange', reload);
  open();
}

/** Joins the parts of a page's address. */
export const pathTo = (...parts) => `/${parts.map(encodeURIComponent).join('/')}`;

const keepScroll = () => shown.loaded && history.replaceState({ scroll: scrollY }, '');

export function go(path) {
  keepScroll();
  history.pushState(null, '', path);
  open();
  scrollTo(0, 0);
  document.querySelector('main').focus({ preventScroll: true });
}

function followLink(event) {
  const link = event.target.closest('a[href^="/"]:not([href^="/auth/"])');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.getAttribute('href'));
}

/** A page's choices are kept in its address, so that a link to it shows the same. */
export const choice = (name, usual = '') => new URLSearchParams(location.search).get(name) ?? usual;

export function choose(name, value) {
  const address = new URL(location);
  if (value === '') address.searchParams.delete(name);
  else address.searchParams.set(name, value);
  history.replaceState(history.state, '', address);
  redraw();
}

function open() {
  const [path, name] = location.pathname.slice(1).split('/').map(unescapePart);
  const section = sections.find((s) => s.path === path);
  shown?.left.abort();
  const left = new AbortController();
  shown = { section, name, left, scroll: history.state?.scroll, page: (name ? section?.item : section?.page)?.(name, left.signal) };
  document.title = [name, section?.title, 'aloft'].filter(Boolean).join(' · ');
  redraw();
  reload();
}

function unescapePart(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** Fetches the page's data now, and again while the tab is in view. What was shown outlasts a failure, but not a refusal. */
export async function reload() {
  clearTimeout(timer);
  const mine = shown;
  const turn = (mine.turn = Symbol());
  const outcome = await fetchPage(mine).catch((error) => (error.code === 'forbidden' ? { error, refused: true, loaded: null } : { error }));
  if (outcome.roleChanged) return open();
  if (mine !== shown || turn !== mine.turn) return;
  Object.assign(mine, outcome);
  if (mine.error?.code === 'unauthenticated') mine.left.abort();
  else if (!document.hidden) timer = setTimeout(reload, POLL);
  redraw();
  if (mine.loaded && mine.scroll) scrollTo(0, mine.scroll);
  if (mine.loaded) mine.scroll = 0;
}

// Each refusal goes on the audit trail, so a page that was refused is not asked for again until the role changes.
async function fetchPage({ section, page, refused }) {
  if (await identify()) return { roleChanged: true };
  if (refused) return {};
  if (section?.hidden?.()) {
    return { error: new Error('This page is for the admins of a team’s server.'), refused: true };
  }
  return { data: await page?.load(), error: null, loaded: new Date() };
}

export function redraw() {
  const focused = document.activeElement;
  render(document.getElementById('app'), frame(sections, shown));
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true }); // its row has moved
}
