// The lists of services and of pools, which are services whose replicas take jobs.
import { list, perform } from '../core/api.js';
import { h } from '../core/dom.js';
import { sum } from '../core/format.js';
import { isTeam, mayChange } from '../core/session.js';
import { confirmed } from '../parts/dialog.js';
import { actions, column, numeric, table } from '../parts/table.js';
import { card, clipped, empty, filterBox, filtered, heading, link, none, price, status, when } from '../parts/widgets.js';

const listPage = (title, pools, nothing) => () => ({
  load: () => list('services/status', { all_users: true, pools }),
  view: (all) => [
    heading(title, filterBox()),
    card(null, all.length ? serviceTable(filtered(all, (s) => [s.name, s.owner.name, s.status]), pools) : nothing),
  ],
});

export const servicesPage = listPage('Services', false,
  empty('No services', 'A service keeps replicas of a task behind one endpoint.', 'aloft serve up -n chat task.yaml'));
export const poolsPage = listPage('Pools', true,
  empty('No pools', 'A pool keeps workers warm, so that managed jobs start at once.', 'aloft jobs pool apply -p workers pool.yaml'));

const ready = (s) => (s.replicas ?? []).filter((r) => r.status === 'READY').length;
export const readiness = (s) => `${ready(s)} of ${s.wanted} ready`;
export const hourly = (s) => sum(s.replicas ?? [], (r) => (r.removed ? 0 : (r.offer.hourly_cost ?? 0) * r.num_nodes));
export const endpoint = (s) => (s.port ? `${s.tls ? 'https' : 'http'}://${location.hostname}:${s.port}` : '');

export const serviceTable = (services, pools) => table('services', [
  column('Name', (s) => s.name, (s) => link(pools ? 'pools' : 'services', s.name)),
  column('Status', (s) => s.status, (s) => status(s.status, s.problem)),
  isTeam() && column('Owner', (s) => s.owner.name),
  column(pools ? 'Workers' : 'Replicas', ready, readiness),
  column('Scaling', (s) => s.scaling, (s) => clipped(s.scaling)),
  !pools && column('Endpoint', endpoint, (s) => (s.port ? h('code', endpoint(s)) : none)),
  column('Created', (s) => Date.parse(s.created), (s) => when(s.created)),
  numeric('Version', (s) => s.version),
  numeric('Per hour', hourly, (s) => price(hourly(s))),
  actions(downService),
], services, (s) => s.name);

export const downService = ({ name, pool, owner, workspace }) => mayChange(owner.id) && confirmed('Down', {
  question: `Take down ${name}?`, verb: 'Take it down', done: `${name} is gone.`,
  effect: `${pool ? 'Its workers are deleted.' : 'Its endpoint closes, and its replicas are deleted.'} This cannot be undone.`,
  work: () => perform('services/down', { names: [name], pool }, workspace),
});
