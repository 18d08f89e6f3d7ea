// How a managed job is getting on against its deadline and its budget.
import { h } from '../core/dom.js';
import { duration, elapsed, moment, money } from '../core/format.js';
import { column } from './table.js';
import { none, notice } from './widgets.js';

// Only a job of one task can have a deadline.
const deadlineOf = (job) => job.tasks[0].deadline;
const milliseconds = (nanoseconds) => nanoseconds / 1e6;

/** A ~ marks a share that only follows from how long the job has run. */
function progress(job) {
  const { done, reported } = deadlineOf(job);
  return `${reported || job.status === 'SUCCEEDED' ? '' : '~'}${Math.floor(100 * done)}%`;
}

function standing(job) {
  const { due, slack, danger } = deadlineOf(job);
  const margin = duration(Math.abs(milliseconds(slack)));
  if (job.status === 'SUCCEEDED') return slack < 0 ? `missed by ${margin}` : `met by ${margin}`;
  if (job.tasks[0].ended) return 'not met';
  if (elapsed(due) > 0) return 'missed';
  return danger || slack < 0 ? 'at risk' : `${margin} to spare`;
}

export const deadlineColumn = (jobs) => jobs.some(deadlineOf) &&
  column('Deadline', (job) => deadlineOf(job)?.due, (job) =>
    (deadlineOf(job) ? h('span', { title: moment(deadlineOf(job).due) }, `${progress(job)} · ${standing(job)}`) : none));

export const deadlineNotice = (job) => notice(deadlineOf(job)?.danger && `The deadline is in danger: ${deadlineOf(job).danger}`, 'bad');

export function deadlineFacts(job) {
  const deadline = deadlineOf(job);
  const budget = job.tasks.length === 1 && job.tasks[0].rules.budget;
  return [
    ['Budget', budget && money(budget)],
    ['Saved against on-demand', deadline?.savings > 0 && money(deadline.savings)],
    ['Deadline', deadline && `${moment(deadline.due)} · ${standing(job)}`],
    ['Progress', deadline && `${progress(job)} of ${duration(milliseconds(deadline.duration))}`],
    ['Checkpointed', deadline?.reported && !job.tasks[0].ended && `${Math.floor(100 * deadline.saved)}%`],
  ];
}
