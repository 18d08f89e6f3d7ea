// One cluster: its jobs and their logs, its nodes, and its history.
import { atMostEvery, call, list, perform } from '../core/api.js';
import { h } from '../core/dom.js';
import { duration, elapsed, machines, moment, money, sentence } from '../core/format.js';
import { choice, choose, redraw } from '../core/screen.js';
import { isTeam, mayChange, mayRead } from '../core/session.js';
import { logSlot } from '../log/viewer.js';
import { confirmed } from '../parts/dialog.js';
import { actions, column, numeric, table } from '../parts/table.js';
import { card, clipped, copyable, empty, facts, itemHeading, none, notice, source, status, when } from '../parts/widgets.js';
import { autostop, clusterActions, hourly, loadClusters } from './clusters.js';

const SECTION = ['clusters', 'Clusters'];

export function clusterPage(name, left) {
  const log = logSlot(left);
  const loadPorts = atMostEvery(30_000, () => call('clusters/endpoints', { cluster: name }).catch(() => null));
  // What only the cluster itself knows arrives when it does: one that is cut off must still be shown.
  const live = {};
  let asking;
  const askCluster = async (cluster) => {
    Object.assign(live, await list('queue/list', { cluster: name }).then((jobs) => ({ jobs, error: null }), (error) => ({ error })));
    // A new job must not take away the log that is being read.
    live.first ??= (live.jobs?.find((job) => job.status === 'RUNNING') ?? live.jobs?.[0])?.id;
    redraw();
    if (cluster.resources.ports) live.ports = await loadPorts();
    asking = null;
  };
  return {
    async load() {
      const cluster = (await loadClusters(name)).find((c) => c.name === name);
      if (!cluster || !mayRead(cluster.owner.id)) return { cluster };
      if (answers(cluster)) asking ??= askCluster(cluster);
      return { cluster, history: await list('clusters/history', { cluster: name }) };
    },
    view({ cluster, history }) {
      if (!cluster) return [itemHeading(SECTION, name), card(null, empty('There is no such cluster', 'It may have been taken down.'))];
      return [
        itemHeading(SECTION, name, status(cluster.status), clusterActions(cluster)),
        notice(cluster.reason),
        summary(cluster, live.ports),
        history ? [
          answers(cluster) && jobsAndLog(cluster, live, log),
          h('div.columns', card('History', events(history)), cluster.nodes?.length > 0 && card('Nodes', nodes(cluster))),
          source('Task', cluster.creation_yaml),
          source('Command', cluster.creation_command),
        ] : card(null, empty(`This is ${cluster.owner.name}’s cluster`, 'Its jobs, logs and history are for its owner and admins.')),
      ];
    },
  };
}

const answers = (cluster) => cluster.ever_up && cluster.status !== 'STOPPED';

const summary = (c, ports) => facts(
  ['Infra', c.infra], ['Resources', machines(c)], ['Owner', isTeam() && c.owner.name], ['Workspace', isTeam() && c.workspace], ['Managed by', c.managed_by],
  ['Launched', when(c.launched)], ['When idle', autostop(c) || 'Stays up'], ['Cost', c.cost && `${money(c.cost)}, at ${money(hourly(c))}/h`],
  ['Connect', mayChange(c.owner.id) && c.status === 'UP' && copyable(`aloft ssh ${c.name}`)],
  ...Object.entries(ports ?? {}).map(([port, address]) => [`Port ${port}`, copyable(address)]));

function jobsAndLog(cluster, { jobs, error, first }, log) {
  const shown = jobs?.find((job) => String(job.id) === choice('job')) ?? jobs?.find((job) => job.id === first) ?? jobs?.[0];
  const cancel = (job) => !job.ended && mayChange(cluster.owner.id) && !cluster.managed_by && confirmed('Cancel', {
    question: `Cancel job ${job.id} on ${cluster.name}?`, effect: 'Its processes are ended. The cluster stays up.', verb: 'Cancel the job',
    work: () => perform('queue/cancel', { cluster: cluster.name, ids: [job.id] }, cluster.workspace), done: `Job ${job.id} is cancelled.`,
  });
  const took = (job) => elapsed(job.started, job.ended);
  return [
    notice(error?.message),
    jobs && card('Jobs', jobs.length ? h('div.short', table('jobs', [
      column('Job', (job) => job.id, (job) => h('button.name', { title: 'Show its log', onclick: () => choose('job', job.id) }, h('span.id', job.id), job.name ?? 'unnamed')),
      column('Status', (job) => job.status, (job) => status(job.status)),
      isTeam() && column('User', (job) => job.user),
      column('Resources', (job) => job.resources),
      column('Submitted', (job) => job.id, (job) => when(job.submitted)),
      numeric('Duration', took, (job) => (job.started ? duration(took(job)) : none)),
      { title: 'Details', cell: (job) => clipped(job.reason) },
      actions(cancel),
    ], jobs, (job) => job.id, shown.id)) : empty('No jobs yet', 'Queue one, and its log appears here.', `aloft exec ${cluster.name} 'echo hello'`)),
    shown && log(`Log of job ${shown.id}`, 'queue/logs', { cluster: cluster.name, job_id: shown.id }),
  ];
}

// The start and the end of a step make one line.
function events(history) {
  const lines = [];
  for (const event of history) {
    const begun = ['finished', 'failed'].includes(event.kind) && lines.findLast((line) => line.kind === 'started' && line.text === event.text);
    if (begun) Object.assign(begun, { kind: event.kind, took: duration(elapsed(begun.time, event.time)) });
    else lines.push({ ...event });
  }
  return h('ol.events.short', { tabindex: 0, 'aria-label': 'History' }, lines.reverse().map(({ time, kind, text, took }) => h('li',
    h('time.dim', moment(time)),
    h('span', { class: { failed: 'bad', warning: 'warn' }[kind] }, kind === 'failed' && 'Failed: ', sentence(text), took && h('span.dim', ` · ${took}`)))));
}

const nodes = (cluster) => table('nodes', [
  column('Node', (node) => node.index, (node) => (node.index ? `worker${node.index}` : 'head')),
  column('Address', (node) => node.ip),
  column('Machine', (node) => node.host ?? node.id, (node) => clipped(node.host ?? node.id)),
  { title: 'Health', cell: (node) => ((node.problem ?? node.ailment) ? h('span.warn', clipped(node.problem ?? node.ailment)) : status('UP')) },
], cluster.nodes, (node) => node.index);
