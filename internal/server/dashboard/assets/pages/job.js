// One managed job: its attempts, what each cost, and its log across them.
import { call } from '../core/api.js';
import { h } from '../core/dom.js';
import { duration, elapsed, money } from '../core/format.js';
import { isTeam, mayRead } from '../core/session.js';
import { logSlot } from '../log/viewer.js';
import { artifactLister, artifactsCard, keptNotice } from '../parts/artifacts.js';
import { column, numeric, table } from '../parts/table.js';
import { attemptsOf, endOf, timeline } from '../parts/timeline.js';
import { card, clipped, empty, facts, itemHeading, link, none, notice, picked, picker, price, source, status, when } from '../parts/widgets.js';
import { cancelJob, inLine, recoveries, requested } from './jobs.js';

const SECTION = ['jobs', 'Managed jobs'];

export function jobPage(id, left) {
  const log = logSlot(left);
  const listArtifacts = artifactLister();
  return {
    async load() {
      const job = /^\d{1,9}$/.test(id) ? (await call('jobs/queue', { ids: [Number(id)] })).jobs[0] : null;
      return { job, artifacts: job ? await listArtifacts(job) : undefined };
    },
    view({ job, artifacts }) {
      if (!job) return [itemHeading(SECTION, id), card(null, empty('There is no such job', 'The list has those there are.'))];
      const attempts = attemptsOf(job);
      return [
        itemHeading(SECTION, [h('span.id', job.id), job.name], status(job.status), cancelJob(job)),
        notice(inLine(job)),
        job.tasks.map((task) => [notice(task.details, task.status.startsWith('FAILED') ? 'bad' : ''), notice(task.warning), keptNotice(task)]),
        facts(
          ['Requested', requested(job)], ['Pool', job.pool && link('pools', job.pool)], ['Owner', isTeam() && job.owner_name], ['Workspace', isTeam() && job.workspace],
          ['Submitted', when(job.submitted)], ['Duration', duration(elapsed(job.submitted, endOf(job)))], ['Recoveries', String(recoveries(job))],
          ['Cost', job.pool ? 'Part of its pool’s' : money(job.cost)], ['Commit', job.git_commit?.slice(0, 12)]),
        job.tasks.length > 1 && card('Tasks', tasks(job)),
        attempts.length > 0 && card('Attempts', [timeline(job), attemptTable(job, attempts)]),
        mayRead(job.owner_id) && artifactsCard(job, artifacts),
        mayRead(job.owner_id) && logs(job, log),
        job.tasks.map((task) => source(job.tasks.length > 1 ? `Task ${task.name}` : 'Task', task.yaml)),
      ];
    },
  };
}

const tasks = (job) => table('tasks', [
  column('Task', (task) => task.name, (task) => clipped(task.name)),
  column('Status', (task) => task.status, (task) => status(task.status)),
  column('Requested', (task) => task.requested),
  numeric('Duration', (task) => elapsed(task.started, task.ended), (task) => (task.started ? duration(elapsed(task.started, task.ended)) : none)),
  numeric('Recoveries', (task) => task.recoveries),
], job.tasks, (task) => job.tasks.indexOf(task));

const attemptTable = (job, attempts) => table('attempts', [
  job.tasks.length > 1 && column('Task', (a) => a.task.name, (a) => clipped(a.task.name)),
  column('Attempt', (a) => a.number),
  column('Outcome', (a) => a.outcome, (a) => status(a.outcome.toUpperCase())),
  column('Infra', (a) => a.placement?.infra, (a) => clipped(a.placement?.infra)),
  { title: 'Cause', cell: (a) => (a.cause ? h('span.wraps', a.cause) : none) },
  { title: 'To start', numeric: true, cell: (a) => duration(elapsed(a.began, a.started ?? a.ended)) },
  { title: 'Ran for', numeric: true, cell: (a) => (a.started ? duration(elapsed(a.started, a.ended)) : none) },
  numeric('Cost', (a) => a.cost, (a) => price(a.cost)),
], attempts, (a) => a.key);

function logs(job, log) {
  const options = [...job.tasks.map((task, i) => [String(i), job.tasks.length > 1 ? task.name : 'Output']), ['controller', 'Controller']];
  const which = picked('log', options);
  return [picker('log', options), which === 'controller'
    ? log(`Controller’s log of job ${job.id}`, 'jobs/logs', { id: job.id, controller: true })
    : log(`Log of job ${job.id}`, 'jobs/logs', { id: job.id, task: which })];
}
