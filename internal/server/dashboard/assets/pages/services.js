// The lists of services and of pools, which are services whose replicas take jobs.
import { atMostEvery, call, list, perform } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, sum } from '../core/format.js';
import { isTeam, mayChange } from '../core/session.js';
import { confirmed } from '../parts/dialog.js';
import { actions, column, numeric, remarks, table } from '../parts/table.js';
import { card, clipped, empty, filterBox, filtered, heading, link, none, price, status, statusText, when } from '../parts/widgets.js';

// A placed controller's page comes through a tunnel, so the page's own host says nothing of its endpoints.
let addresses = {};
const loadAddresses = atMostEvery(30_000, async () => { addresses = await call('services/addresses').catch((error) => ({ problem: error.message })); });

export async function loadServices(pools = false) {
  const all = await list('services/status', { all_users: true, pools });
  if (all.some((s) => s.port)) await loadAddresses();
  return all;
}

const listPage = (title, pools, nothing) => () => ({
  load: () => loadServices(pools),
  view: (all) => [
    heading(title, filterBox()),
    card(null, all.length ? serviceTable(filtered(all, (s) => [s.name, s.owner.name, statusText(s.status)]), pools) : nothing),
  ],
});

export const servicesPage = listPage('Services', false,
  empty('No services', 'A service keeps replicas of a task behind one endpoint.', 'aloft serve up -n chat task.yaml'));
export const poolsPage = listPage('Pools', true,
  empty('No pools', 'A pool keeps workers warm, so that managed jobs start at once.', 'aloft jobs pool apply -p workers pool.yaml'));

const ready = (s) => (s.replicas ?? []).filter((r) => r.status === 'READY').length;
export const readiness = (s) => `${ready(s)} of ${s.wanted} ready`;
/** Those that serve, or else the latest. */
export const servingVersions = (s) => s.versions?.join(', ') || String(s.version);
export const hourly = (s) => sum(s.replicas ?? [], (r) => (r.removed ? 0 : (r.offer.hourly_cost ?? 0) * r.num_nodes));

/** The address of a service, or else the command that finds out why it is not known. */
export function endpoint({ name, port, tls }) {
  if (!port) return '';
  const address = addresses.controller || addresses.problem ? addresses.ports?.[port] : `${location.hostname}:${port}`;
  if (!address) return `aloft serve status --endpoint ${name}`;
  return address.includes('://') ? address : `${tls ? 'https' : 'http'}://${address}`;
}

export const serviceTable = (services, pools) => table('services', [
  column('Name', (s) => s.name, (s) => link(pools ? 'pools' : 'services', s.name)),
  column('Status', (s) => s.status, (s) => status(s.status, s.problem)),
  isTeam() && column('Owner', (s) => s.owner.name, (s) => clipped(s.owner.name)),
  column(pools ? 'Workers' : 'Replicas', ready, readiness),
  column('Scaling', (s) => s.scaling, (s) => clipped(s.scaling)),
  !pools && column('Endpoint', endpoint, (s) => (s.port ? h('code', endpoint(s)) : none)),
  column('Created', (s) => Date.parse(s.created), (s) => when(s.created)),
  numeric('Version', servingVersions),
  remarks((s) => s.problem ?? s.canary),
  numeric('Per hour', hourly, (s) => price(hourly(s))),
  actions(downService),
], services, (s) => s.name);

const poolsEnd = (jobs) => `Its workers are deleted${jobs ? `, and its ${count(jobs, 'unfinished job')} will be cancelled` : ''}.`;

export const downService = ({ name, pool, owner, workspace, unfinished_jobs: jobs }) => mayChange(owner.id) && confirmed('Down', {
  question: `Take down ${name}?`, verb: 'Take it down', done: `${name} is gone.`,
  effect: `${pool ? poolsEnd(jobs) : 'Its endpoint closes, and its replicas are deleted.'} This cannot be undone.`,
  work: () => perform('services/down', { names: [name], pool }, workspace),
});
