// One managed job: its attempts, what each cost, and its log across them.
import { call } from '../core/api.js';
import { h } from '../core/dom.js';
import { duration, elapsed, money } from '../core/format.js';
import { isTeam, mayRead } from '../core/session.js';
import { logSlot } from '../log/viewer.js';
import { artifactLister, artifactsCard, keptNotice } from '../parts/artifacts.js';
import { deadlineFacts, deadlineNotice } from '../parts/deadline.js';
import { column, numeric, remarks, table } from '../parts/table.js';
import { attemptsOf, endOf, timeline } from '../parts/timeline.js';
import { jobUsage, usageSource } from '../parts/usage.js';
import { card, clipped, empty, facts, itemHeading, link, none, notice, picked, picker, price, source, status, when, withheld } from '../parts/widgets.js';
import { cancelJob, inLine, rank, recoveries, requested } from './jobs.js';

const SECTION = ['jobs', 'Managed jobs'];

export function jobPage(id, left) {
  const log = logSlot(left);
  const listArtifacts = artifactLister();
  const usage = usageSource();
  let usual; // a task that moves on must not take away the log that is being read
  return {
    async load() {
      const job = /^\d{1,9}$/.test(id) ? (await call('jobs/queue', { ids: [Number(id)] })).jobs[0] : null;
      if (!job || !mayRead(job.owner_id)) return { job };
      usual ??= String(mainTask(job));
      const running = runningAttempt(job, usual);
      if (running) usage(running.placement.cluster, running.placement.cluster_id, true);
      return { job, artifacts: await listArtifacts(job) };
    },
    view({ job, artifacts }) {
      if (!job) return [itemHeading(SECTION, id), card(null, empty('There is no such job', 'The list has those there are.'))];
      const attempts = attemptsOf(job);
      const running = mayRead(job.owner_id) && runningAttempt(job, usual);
      const about = (task, text) => text && (job.tasks.length > 1 ? `Task ${task.name}: ${text}` : text);
      return [
        itemHeading(SECTION, [h('span.id', job.id), job.name], status(job.status), cancelJob(job)),
        notice(inLine(job)),
        deadlineNotice(job),
        job.tasks.map((task) => [
          notice(about(task, task.details), hasFailed(task) ? 'bad' : ''), notice(about(task, task.warning)), keptNotice(task, about(task, 'Its')),
        ]),
        facts(
          ['Requested', requested(job)], ['Rank', rank(job)], ['Pool', job.pool && link('pools', job.pool)], ['Owner', isTeam() && job.owner_name], ['Workspace', isTeam() && job.workspace],
          ['Submitted', when(job.submitted)], ['Duration', duration(elapsed(job.submitted, endOf(job)))], ['Recoveries', String(recoveries(job))],
          ['Cost', job.pool ? 'Part of its pool’s' : money(job.cost)], ...deadlineFacts(job), ['Commit', job.git_commit?.slice(0, 12)]),
        job.tasks.length > 1 && card('Tasks', tasks(job)),
        attempts.length > 0 && card('Attempts', [timeline(job), attemptTable(job, attempts)]),
        mayRead(job.owner_id) ? [
          artifactsCard(job, artifacts),
          logs(job, usual, log),
          running && jobUsage(usage(running.placement.cluster, running.placement.cluster_id), running.node_job_id),
        ] : withheld(job.owner_name, 'job', 'logs, causes and artifacts'),
        job.tasks.map((task) => source(job.tasks.length > 1 ? `Task ${task.name}` : 'Task', task.yaml)),
      ];
    },
  };
}

const hasFailed = (task) => task.status.startsWith('FAILED');

/** The index of the task that a reader wants first: the one that failed, or else one that runs. */
const mainTask = (job) => [hasFailed, (task) => task.status === 'RUNNING'].map((fits) => job.tasks.findIndex(fits)).find((i) => i >= 0) ?? 0;

const logOptions = (job) => [...job.tasks.map((task, i) => [String(i), job.tasks.length > 1 ? task.name : 'Output']), ['controller', 'Controller']];

// The charts are of the task whose log is shown.
function runningAttempt(job, usual) {
  const task = job.tasks[picked('log', logOptions(job), usual)] ?? job.tasks[mainTask(job)];
  const attempt = task.attempts?.at(-1);
  return attempt?.placement && attempt.node_job_id && !attempt.ended ? attempt : null;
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
  attempts.some((a) => a.placement?.market) && column('Market', (a) => a.placement?.market, (a) => a.placement?.market ?? none),
  remarks((a) => [a.placement?.why && `Taken as ${a.placement.why}`, a.cause].filter(Boolean).join('\n')),
  { title: 'To start', numeric: true, cell: (a) => duration(elapsed(a.began, a.started ?? a.ended)) },
  { title: 'Ran for', numeric: true, cell: (a) => (a.started ? duration(elapsed(a.started, a.ended)) : none) },
  numeric('Cost', (a) => a.cost, (a) => price(a.cost)),
], attempts, (a) => a.key);

function logs(job, usual, log) {
  const which = picked('log', logOptions(job), usual);
  const task = job.tasks.length > 1 && job.tasks[which]?.name;
  const shown = which === 'controller'
    ? { title: `Controller’s log of job ${job.id}`, file: `job-${job.id}-controller`, request: { id: job.id, controller: true } }
    : { title: task ? `Log of task ${task}` : `Log of job ${job.id}`, file: `job-${job.id}-${task || job.name}`, request: { id: job.id, task: which } };
  return [picker('log', logOptions(job), usual), log({ ...shown, operation: 'jobs/logs' })];
}
