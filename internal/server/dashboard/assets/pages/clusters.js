// The list of clusters, and what can be done to one.
import { atMostEvery, list, perform } from '../core/api.js';
import { h } from '../core/dom.js';
import { machines } from '../core/format.js';
import { isTeam, mayChange, me } from '../core/session.js';
import { confirmed } from '../parts/dialog.js';
import { actions, column, numeric, remarks, table } from '../parts/table.js';
import { activityColumns } from '../parts/usage.js';
import { card, clipped, empty, filterBox, filtered, heading, link, none, picked, picker, price, status, statusText, when } from '../parts/widgets.js';

const KINDS = [['', 'Standalone'], ['all', 'Also of jobs and services']];

// A team's server keeps its records true by itself. One's own does not learn of an autodown unless it asks.
const askProviders = atMostEvery(60_000, () => list('clusters/status', { refresh: true }).catch(() => {}));

export function loadClusters(pattern = '*') {
  if (!isTeam()) askProviders();
  return list('clusters/status', { patterns: [pattern], activity: true });
}

export const loadFailures = () => list('clusters/failures');

/** INIT stands for several states, which the reason tells apart. */
export const stateOf = (c) => (c.status === 'INIT' && { launching: 'LAUNCHING', terminating: 'SHUTTING_DOWN' }[c.reason]) || c.status;

export const clustersPage = () => ({
  load: () => Promise.all([loadClusters(), loadFailures()]),
  view([all, failures]) {
    const clusters = all.filter((c) => !c.managed_by || picked('kind', KINDS));
    return [
      heading('Clusters', all.some((c) => c.managed_by) && picker('kind', KINDS), filterBox()),
      card(null, clusters.length
        ? clusterTable(filtered(clusters, (c) => [c.name, c.owner.name, c.workspace, c.infra, statusText(stateOf(c)), machines(c)]))
        : empty('No clusters', 'A cluster is machines that stay up for your jobs and for ssh.', 'aloft launch -c dev --gpus H100:1')),
      failuresCard(filtered(failures, (f) => [f.name, f.owner.name, f.reason])),
    ];
  },
});

export const failuresCard = (failures, ...tools) => failures.length > 0 && card('Clusters that failed in the last day', table('failures', [
  column('Name', (f) => f.name, (f) => link('clusters', f.name)),
  isTeam() && column('Owner', (f) => f.owner.name, (f) => clipped(f.owner.name)),
  column('When', (f) => Date.parse(f.time), (f) => when(f.time)),
  remarks((f) => h('span.bad', f.reason)),
], failures, (f) => f.name), ...tools);

export const hourly = (c) => (c.status === 'STOPPED' && !c.offer.billed_stopped ? 0 : (c.offer.hourly_cost ?? 0) * c.num_nodes);
export const autostop = ({ autostop: rule }) => rule && !rule.off && `${rule.down ? 'Down' : 'Stop'} after ${rule.idle_minutes}m`;

export const clusterTable = (clusters) => table('clusters', [
  column('Name', (c) => c.name, (c) => link('clusters', c.name)),
  column('Status', stateOf, (c) => status(stateOf(c), c.reason)),
  isTeam() && column('Owner', (c) => c.owner.name, (c) => clipped(c.owner.name)),
  me.workspaces?.length > 1 && column('Workspace', (c) => c.workspace),
  column('Infra', (c) => c.infra, (c) => clipped(c.infra)),
  column('Resources', machines),
  ...activityColumns(clusters, (c) => c.activity),
  clusters.some(autostop) && column('When idle', autostop, (c) => autostop(c) || none),
  column('Launched', (c) => Date.parse(c.launched), (c) => when(c.launched)),
  numeric('Per hour', hourly, (c) => price(hourly(c))),
  numeric('Cost', (c) => c.cost ?? 0, (c) => price(c.cost)),
  remarks((c) => stateOf(c) === c.status && c.reason),
  actions(clusterActions),
], clusters, (c) => c.name);

export function clusterActions({ name, owner, workspace, status: state, managed_by: managedBy, can_stop: canStop }) {
  const work = (operation) => () => perform(operation, { clusters: [name] }, workspace);
  const whose = owner.id === me.id ? '' : `It belongs to ${owner.name}. `;
  return mayChange(owner.id) && !managedBy && [
    state === 'STOPPED' && confirmed('Start', {
      question: `Start ${name}?`, effect: `${whose}Its machines come back with their disks, and are paid for again.`, safe: true, work: work('clusters/start'), done: `${name} is up.`,
    }),
    state !== 'STOPPED' && canStop && confirmed('Stop', {
      question: `Stop ${name}?`, effect: `${whose}Its jobs end. Its disks are kept, so it can be started again.`, work: work('clusters/stop'), done: `${name} has stopped.`,
    }),
    confirmed('Down', {
      question: `Take down ${name}?`, verb: 'Take it down', work: work('clusters/down'), done: `${name} is gone.`,
      effect: `${whose}Its jobs end, and its machines and their disks are deleted. This cannot be undone.`,
    }),
  ];
}
