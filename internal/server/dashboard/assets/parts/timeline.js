// A managed job's attempts, along one axis of time.
import { h } from '../core/dom.js';
import { DAY, duration, elapsed, exactClock, moment } from '../core/format.js';

const PHASES = { waiting: 'Waiting for machines', running: 'Running', succeeded: 'Succeeded', moved: 'Moved', lost: 'Lost', failed: 'Failed', cancelled: 'Cancelled', due: 'Deadline' };

export const attemptsOf = (job) => job.tasks.flatMap((task, t) =>
  (task.attempts ?? []).map((attempt, a) => ({ ...attempt, task, key: `${t}.${attempt.number}`, cost: job.attempt_costs[t][a], outcome: outcome(task, attempt) })));

function outcome(task, attempt) {
  if (!attempt.ended) return attempt.started ? 'running' : 'waiting';
  if (attempt.lost) return 'lost';
  if (attempt.moved) return 'moved';
  if (attempt !== task.attempts.at(-1)) return 'failed';
  return { SUCCEEDED: 'succeeded', CANCELLED: 'cancelled', CANCELLING: 'cancelled' }[task.status] ?? 'failed';
}

export const endOf = (job) => (job.tasks.every((task) => task.ended) ? job.tasks.map((task) => task.ended).sort((a, b) => elapsed(b, a)).at(-1) : undefined);

/** The axis of a job with a deadline reaches that far. */
const axisOf = (job) => Math.max(elapsed(job.submitted, endOf(job)), job.tasks[0].deadline ? elapsed(job.submitted, job.tasks[0].deadline.due) : 0);

function track(job, attempts) {
  const whole = axisOf(job) || 1;
  const due = job.tasks[0].deadline?.due;
  const percent = (time) => `${Math.max(0, Math.min(100, (100 * time) / whole))}%`;
  const stretch = (phase, from, to, ...notes) => from && h('rect', { class: phase, x: percent(elapsed(job.submitted, from)), width: percent(Math.max(whole / 200, elapsed(from, to))), height: '100%', rx: 2 },
    h('title', [`${PHASES[phase]}: ${duration(elapsed(from, to))}`, ...notes].filter(Boolean).join('\n')));
  return h('svg.track', { role: 'img', 'aria-label': attempts.map((a) => a.outcome).join(', then ') || 'No attempt yet' },
    attempts.map((a) => [stretch('waiting', a.began, a.started ?? a.ended), stretch(a.outcome, a.started, a.ended, a.placement?.why && `Taken as ${a.placement.why}`, a.cause)]),
    due && h('rect.due', { x: percent(elapsed(job.submitted, due)), width: 2, height: '100%', transform: 'translate(-2)' }, h('title', `Deadline: ${moment(due)}`)));
}

/** All the attempts in one bar, for a row of a table. */
export const briefTimeline = (job) => track(job, attemptsOf(job));

export function timeline(job) {
  const attempts = attemptsOf(job);
  const whole = axisOf(job);
  const phases = new Set(['waiting', job.tasks[0].deadline && 'due', ...attempts.map((a) => a.outcome)]);
  return h('figure.timeline',
    attempts.map((a) => [h('span.clipped', job.tasks.length > 1 ? `${a.task.name} · ${a.number}` : [`Attempt ${a.number}`, a.placement?.market].filter(Boolean).join(' · ')), track(job, [a])]),
    h('div.axis', [0, 0.25, 0.5, 0.75, 1].map((share) => h('span', (whole > DAY ? moment : exactClock)(Date.parse(job.submitted) + share * whole)))),
    h('figcaption', Object.entries(PHASES).map(([phase, label]) => phases.has(phase) && h('span.series', h('i', { class: phase }), label))));
}
