// The list of managed jobs.
import { call } from '../core/api.js';
import { h } from '../core/dom.js';
import { duration, elapsed, number, sum } from '../core/format.js';
import { isTeam, mayChange } from '../core/session.js';
import { deadlineColumn } from '../parts/deadline.js';
import { keptUntil } from '../parts/artifacts.js';
import { confirmed } from '../parts/dialog.js';
import { actions, column, numeric, remarks, table } from '../parts/table.js';
import { briefTimeline, endOf } from '../parts/timeline.js';
import { activityColumns } from '../parts/usage.js';
import { card, clipped, empty, filterBox, filtered, heading, none, picked, picker, price, status, statusText, when } from '../parts/widgets.js';

const LIMIT = 500;
const FILTERS = {
  '': {},
  unfinished: { skip_finished: true },
  failed: { statuses: ['FAILED', 'FAILED_SETUP', 'FAILED_PRECHECKS', 'FAILED_CONTROLLER'] },
};
const SHOWN = [['', 'All'], ['unfinished', 'Unfinished'], ['failed', 'Failed']];

export const jobsPage = () => ({
  load: () => call('jobs/queue', { all_users: true, limit: LIMIT, with_activity: true, ...FILTERS[picked('show', SHOWN)] }),
  view: ({ jobs, more }) => [
    heading('Managed jobs', picker('show', SHOWN), filterBox()),
    card(null, jobs.length || picked('show', SHOWN)
      ? jobTable(filteredJobs(jobs))
      : empty('No managed jobs', 'A managed job gets machines of its own, and recovers if they are lost.', 'aloft jobs launch task.yaml')),
    more && h('p.dim', `These are the latest ${number(LIMIT)}. “aloft jobs queue” lists the others.`),
  ],
});

export const recoveries = (job) => sum(job.tasks, (task) => task.recoveries);
export const requested = (job) => (job.tasks.length > 1 ? `${job.tasks.length} tasks ${job.group ? 'side by side' : 'in turn'}` : job.tasks[0].requested);
const values = (job) => (job.values ?? []).map(({ name, value }) => `${name}=${value}`).join(' ');
export const inLine = (job) => [
  job.position && [`#${number(job.position)} in line`, job.reason].filter(Boolean).join(': '),
  ...job.tasks.flatMap((task) => task.queues ?? []).map((entry) => `${entry.infra}: ${entry.reason || 'waiting'}`),
].filter(Boolean).join('\n');
const took = (job) => elapsed(job.submitted, endOf(job));
export const rank = (job) => (job.num_jobs > 1 ? `${job.rank} of ${job.num_jobs}` : '');
const resources = (job) => (job.pool ? `Pool ${job.pool}` : requested(job));
const activity = (job) => job.tasks.find((task) => task.activity)?.activity;
// Why a job has no machines now.
function waiting(job) {
  const task = job.tasks.find((t) => ['PENDING', 'STARTING', 'RECOVERING'].includes(t.status));
  return [inLine(job) || task?.details, task?.warning].filter(Boolean).join('\n');
}

/** The filter matches what a row shows, and nothing else. */
export const filteredJobs = (jobs) => filtered(jobs, (job) =>
  [`#${job.id}`, job.name, statusText(job.status), rank(job), values(job), waiting(job), isTeam() ? job.owner_name : '', resources(job)]);

export const jobTable = (jobs) => table('jobs', [
  column('Job', (job) => job.id, (job) => h('a.name', { href: `/jobs/${job.id}`, title: job.name }, h('span.id', job.id), job.name)),
  column('Status', (job) => job.status, (job) => status(job.status, job.tasks.find((task) => task.details)?.details)),
  jobs.some(rank) && column('Rank', (job) => job.rank, (job) => rank(job) || none),
  jobs.some(values) && column('Values', values, (job) => clipped(values(job))),
  jobs.some((job) => job.position) && numeric('In line', (job) => job.position ?? Infinity, (job) => job.position ?? none),
  remarks(waiting),
  isTeam() && column('Owner', (job) => job.owner_name, (job) => clipped(job.owner_name)),
  column('Resources', resources, (job) => clipped(resources(job))),
  ...activityColumns(jobs, activity),
  deadlineColumn(jobs),
  { title: 'Attempts', cell: briefTimeline },
  column('Submitted', (job) => job.id, (job) => when(job.submitted)),
  numeric('Duration', took, (job) => duration(took(job))),
  jobs.some(recoveries) && numeric('Recoveries', recoveries, (job) => recoveries(job) || none),
  numeric('Cost', (job) => job.cost, (job) => price(job.cost)),
  actions(cancelJob),
], jobs, (job) => job.id);

export const cancelJob = (job) => (!endOf(job) || job.tasks.some(keptUntil)) && !job.cancel && mayChange(job.owner_id) && confirmed('Cancel', {
  question: `Cancel job ${job.id}?`, effect: `${job.name} is ended and gives up its machines. Its logs are kept.`, verb: 'Cancel the job',
  work: () => call('jobs/cancel', { ids: [job.id] }),
  done: (ids) => (ids?.length ? `Job ${job.id} is being cancelled.` : `Nothing to cancel: job ${job.id} had already ended.`),
});
