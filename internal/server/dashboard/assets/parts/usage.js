// Charts of what a cluster's nodes measure, and the columns that say how busy GPUs are.
import { list } from '../core/api.js';
import { h } from '../core/dom.js';
import { clock, DAY, day, duration, exactClock, HOUR, MINUTE, number } from '../core/format.js';
import { redraw } from '../core/screen.js';
import { axisOf, byNode, jobByNode, jobsIn, MEASURES, nodeName, STEPS, summarised, wholeJob } from '../core/usage.js';
import { chart } from './chart.js';
import { numeric } from './table.js';
import { card, empty, none, notice, picked, picker } from './widgets.js';

const SPANS = [[15, '15 minutes'], [60, '1 hour'], [360, '6 hours'], [1440, '24 hours'], [5760, '4 days']];
const MOST_SERIES = 6;
const NANOSECONDS = 1e6; // in a millisecond

const unit = (name) => (value) => `${value > 0 && value < 0.01 ? '<0.01' : number(Math.round(value * 100) / 100)}${name}`;
const GPU_CHARTS = [
  { title: 'GPU use', measure: MEASURES.gpuUse, format: (value) => `${Math.round(value)}%`, least: 100 },
  { title: 'GPU memory', measure: MEASURES.gpuMemory, format: unit(' GiB'), least: 1 },
  { title: 'GPU power', measure: MEASURES.power, format: unit(' W'), least: 100 },
];
const HOST_CHARTS = [
  { title: 'CPUs in use', measure: MEASURES.cpu, format: unit(''), least: 1 },
  { title: 'Memory', measure: MEASURES.memory, format: unit(' GiB'), least: 0.2 },
];

/**
 * Returns a function that gives the latest measurements of a cluster, if there are any yet. It asks the nodes in the background,
 * and only when the charts would have a new step to show, or once a minute. A page's load calls it with ask set.
 */
export function usageSource() {
  const byKey = new Map();
  return (name, id, ask) => {
    const span = picked('span', SPANS) * MINUTE;
    const key = `${id} ${span}`;
    const entry = byKey.get(key) ?? { span, due: 0 };
    if (ask && performance.now() >= entry.due) {
      byKey.set(key, entry);
      entry.due = Infinity;
      list('clusters/metrics', { patterns: [name], history: span * NANOSECONDS, points: 2 * STEPS })
        .then((all) => ({ cluster: all.find((c) => c.id === id), error: null }), (error) => ({ error }))
        .then((outcome) => Object.assign(entry, outcome, { arrived: true, due: performance.now() + Math.min(MINUTE, span / STEPS) }))
        .then(redraw);
    }
    return entry.arrived && entry;
  };
}

/** Charts a whole cluster, whose jobs may be listed for their names. */
export const clusterUsage = (usage, jobs) => charts(usage, [['node', 'By node'], ['job', 'By job']], (nodes, axis, measure, by) => (by === 'node'
  ? byNode(nodes, axis, measure)
  : jobsIn(nodes).slice(0, MOST_SERIES).map((id) => ({
    name: `#${id} ${jobs?.find((job) => job.id === id)?.name ?? ''}`, values: wholeJob(nodes, axis, measure, id),
  }))));

/** Charts one job, by its ID on its cluster. */
export const jobUsage = (usage, id) => charts(usage, [['node', 'By node'], ['job', 'Whole job']], (nodes, axis, measure, by) => (by === 'node'
  ? jobByNode(nodes, axis, measure, id)
  : [{ name: 'Job', values: wholeJob(nodes, axis, measure, id) }]));

function charts(usage, groupings, seriesOf) {
  const tools = h('div.choices', picker('by', groupings), picker('span', SPANS));
  if (!usage) return [tools, card(null, h('p.aside', 'Asking the nodes what they have measured…'))];
  const { cluster, error, span } = usage;
  if (!cluster) return [tools, card(null, empty('Nothing to chart', error?.message ?? 'The machines are gone, or are someone else’s.'))];
  const { nodes } = cluster;
  const axis = axisOf(nodes, span);
  const label = (time) => (span > DAY ? `${day(time)}, ${clock(time)}` : span > HOUR ? clock(time) : exactClock(time));
  const labels = Array.from({ length: STEPS }, (_, i) => label(axis.start + (i + 1) * axis.step));
  const plot = ({ measure, ...look }) => {
    const series = seriesOf(nodes, axis, measure, picked('by', groupings));
    return card(look.title, chart({
      ...look, labels, places: labels.map((_, i) => i / (STEPS - 1)), series: series.length > MOST_SERIES ? summarised(series) : series,
    }));
  };
  const problems = nodes.map((node) => node.problem ?? (node.gpu_problem && `${nodeName(node.node)}: ${node.gpu_problem}`)).filter(Boolean);
  return [
    tools,
    notice(error?.message ?? (problems.slice(0, MOST_SERIES).join('\n') || cluster.problem)),
    nodes.some((node) => node.gpus) && h('div.columns.thirds', GPU_CHARTS.map(plot)),
    h('div.columns.thirds', HOST_CHARTS.map(plot)),
  ];
}

const lasting = (nanoseconds) => (nanoseconds == null ? none : duration(nanoseconds / NANOSECONDS));

/** The columns of a list in which some rows have an activity. */
export function activityColumns(rows, activityOf) {
  const of = (field) => (row) => activityOf(row)?.[field];
  const [use, idle, silent] = [of('gpu_use'), of('gpus_idle_for'), of('silent_for')];
  const unknown = (row) => (activityOf(row) ? h('span.dim', { title: activityOf(row).problem }, 'Unknown') : none);
  return rows.some(activityOf) ? [
    numeric('GPU use', (row) => use(row) ?? -1, (row) => (use(row) == null ? unknown(row) : `${Math.round(use(row))}%`)),
    numeric('Idle for', (row) => idle(row) ?? 0, (row) => h('span', { class: idle(row) > 0 && 'warn' }, lasting(idle(row)))),
    numeric('Silent for', (row) => silent(row) ?? -1, (row) => lasting(silent(row))),
  ] : [];
}
