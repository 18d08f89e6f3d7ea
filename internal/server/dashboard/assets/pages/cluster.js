// One cluster: its jobs and their logs, its nodes, and its history.
import { atMostEvery, call, list, perform } from '../core/api.js';
import { h } from '../core/dom.js';
import { duration, elapsed, machines, moment, money, sentence } from '../core/format.js';
import { choice, choose, redraw } from '../core/screen.js';
import { isTeam, mayChange, mayRead } from '../core/session.js';
import { nodeName } from '../core/usage.js';
import { logSlot } from '../log/viewer.js';
import { confirmed } from '../parts/dialog.js';
import { actions, column, numeric, remarks, table } from '../parts/table.js';
import { clusterUsage, usageSource } from '../parts/usage.js';
import { card, clipped, copyable, empty, facts, itemHeading, none, notice, source, status, when, withheld } from '../parts/widgets.js';
import { autostop, clusterActions, hourly, loadClusters, loadFailures, stateOf } from './clusters.js';

const SECTION = ['clusters', 'Clusters'];

export function clusterPage(name, left) {
  const log = logSlot(left);
  const usage = usageSource();
  let live;
  return {
    async load() {
      const cluster = (await loadClusters(name)).find((c) => c.name === name);
      if (live?.id !== cluster?.id) live = cluster && liveState(cluster); // the name may have passed to a new cluster
      if (!cluster) return loadRemains(name);
      if (!mayRead(cluster.owner.id)) return { cluster };
      if (answers(cluster)) {
        live.ask(cluster);
        usage(name, cluster.id, true);
      }
      return { cluster, live, history: await list('clusters/history', { cluster: name }) };
    },
    view({ cluster, live: told, history, failure }) {
      if (!cluster) return remains(name, history, failure);
      return [
        itemHeading(SECTION, name, status(stateOf(cluster)), clusterActions(cluster)),
        stateOf(cluster) === cluster.status && notice(cluster.reason),
        summary(cluster, told?.ports),
        history ? [
          answers(cluster) && [jobsAndLog(cluster, told, log), clusterUsage(usage(name, cluster.id), told.jobs)],
          h('div.columns', card('History', events(history)), cluster.nodes?.length > 0 && card('Nodes', nodes(cluster))),
          source('Task', cluster.creation_yaml),
          source('Command', cluster.creation_command),
        ] : withheld(cluster.owner.name, 'cluster', 'jobs, logs and history'),
      ];
    },
  };
}

// What only the cluster itself knows arrives when it does: one that is cut off must still be shown.
function liveState({ id, name }) {
  const loadPorts = atMostEvery(30_000, () => call('clusters/endpoints', { cluster: name }).catch(() => null));
  let asking;
  const askCluster = async (cluster) => {
    Object.assign(live, await list('queue/list', { cluster: name }).then((jobs) => ({ jobs, error: null }), (error) => ({ error })));
    // A new job must not take away the log that is being read.
    live.first ??= (live.jobs?.find((job) => job.status === 'RUNNING') ?? live.jobs?.[0])?.id;
    redraw();
    if (cluster.resources.ports) live.ports = await loadPorts();
    asking = null;
  };
  const live = { id, ask: (cluster) => { asking ??= askCluster(cluster); } };
  return live;
}

async function loadRemains(name) {
  const [history, failures] = await Promise.all([
    list('clusters/history', { cluster: name }).catch((error) => (error.code === 'not_found' ? [] : Promise.reject(error))), loadFailures(),
  ]);
  return { history, failure: failures.find((f) => f.name === name) };
}

const remains = (name, history, failure) => (history.length
  ? [itemHeading(SECTION, name, status(failure ? 'FAILED' : 'GONE')), notice(failure?.reason, 'bad'), card('History', events(history))]
  : [itemHeading(SECTION, name), card(null, empty('There is no such cluster', 'None has had this name in the last 30 days.'))]);

const answers = (cluster) => cluster.ever_up && !['STOPPED', 'SHUTTING_DOWN'].includes(stateOf(cluster));

const summary = (c, ports) => facts(
  ['Infra', c.infra], ['Resources', machines(c)], ['Owner', isTeam() && c.owner.name], ['Workspace', isTeam() && c.workspace], ['Managed by', c.managed_by],
  ['Launched', when(c.launched)], ['When idle', autostop(c) || 'Stays up'], ['Cost', c.cost && `${money(c.cost)}, at ${money(hourly(c))}/h`],
  ['Connect', mayChange(c.owner.id) && c.status === 'UP' && copyable(`aloft ssh ${c.name}`)],
  ...Object.entries(ports ?? {}).map(([port, address]) => [`Port ${port}`, copyable(address)]));

function jobsAndLog(cluster, { jobs, error, first }, log) {
  const shown = jobs?.find((job) => String(job.id) === (choice('job') || String(first)));
  const cancel = (job) => !job.ended && mayChange(cluster.owner.id) && !cluster.managed_by && confirmed('Cancel', {
    question: `Cancel job ${job.id} on ${cluster.name}?`, effect: 'Its processes are ended. The cluster stays up.', verb: 'Cancel the job',
    work: () => perform('queue/cancel', { cluster: cluster.name, ids: [job.id] }, cluster.workspace),
    done: (cancelled) => (cancelled?.length ? `Job ${job.id} is cancelled.` : `Nothing to cancel: job ${job.id} had already ended.`),
  });
  const took = (job) => elapsed(job.started, job.ended);
  return [
    notice(error?.message),
    jobs && card('Jobs', jobs.length ? h('div.short', table('jobs', [
      column('Job', (job) => job.id, (job) => h('button.name', { title: 'Show its log', onclick: () => choose('job', job.id) }, h('span.id', job.id), job.name ?? 'unnamed')),
      column('Status', (job) => job.status, (job) => status(job.status)),
      isTeam() && column('User', (job) => job.user, (job) => clipped(job.user)),
      column('Resources', (job) => job.resources),
      column('Submitted', (job) => job.id, (job) => when(job.submitted)),
      numeric('Duration', took, (job) => (job.started ? duration(took(job)) : none)),
      remarks((job) => job.reason),
      actions(cancel),
    ], jobs, (job) => job.id, shown?.id)) : empty('No jobs yet', 'Queue one, and its log appears here.', `aloft exec ${cluster.name} 'echo hello'`)),
    jobs && !shown && choice('job') && card(null, empty('There is no such job', `${cluster.name} has no job ${choice('job')}.`)),
    shown && log({
      title: `Log of job ${shown.id}`, file: `${cluster.name}-job-${shown.id}`, of: [cluster.id, shown.submitted],
      operation: 'queue/logs', request: { cluster: cluster.name, job_id: shown.id },
    }),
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

function health(cluster, node) {
  if (node.stopped || cluster.status === 'STOPPED') return 'STOPPED';
  if (!cluster.ever_up) return 'STARTING';
  if (stateOf(cluster) === 'SHUTTING_DOWN') return 'SHUTTING_DOWN';
  return node.problem ? 'LOST' : 'UP';
}

const nodes = (cluster) => table('nodes', [
  column('Node', (node) => node.index, (node) => nodeName(node.index)),
  column('Address', (node) => node.ip),
  column('Machine', (node) => node.host ?? node.id, (node) => clipped(node.host ?? node.id)),
  { title: 'Health', cell: (node) => status(health(cluster, node)) },
  remarks((node) => node.problem ?? node.ailment),
], cluster.nodes, (node) => node.index);
