// Turns the samples of nodes into values along one axis of time. What was not measured is null, and never 0.
import { sum } from './format.js';

export const STEPS = 90;
const MIB_PER_GIB = 1024;

const known = (values) => values.filter((value) => value != null);
const ofKnown = (combine) => (values) => (known(values).length ? combine(known(values)) : null);
const mean = ofKnown((values) => sum(values) / values.length);
const lowest = ofKnown((values) => Math.min(...values));
const highest = ofKnown((values) => Math.max(...values));
// A total that lacks one of its parts would pass for a drop.
const total = (values) => (values.length && known(values).length === values.length ? sum(values) : null);
const gib = (mib) => (mib == null ? null : mib / MIB_PER_GIB);
const ofGPUs = (gpus = [], field) => gpus.map((gpu) => gpu?.[field]);

/** Each reads a whole node's sample, reads one job's part of it, and joins a job's nodes. */
export const MEASURES = {
  gpuUse: { ofNode: (s) => mean(ofGPUs(s.gpus, 'use')), ofJob: (job) => job.gpu_use, join: mean },
  gpuMemory: { ofNode: (s) => gib(total(ofGPUs(s.gpus, 'memory_mib'))), ofJob: (job) => gib(job.gpu_memory_mib), join: total },
  power: { ofNode: (s) => total(ofGPUs(s.gpus, 'watts')), ofJob: (_, gpus) => total(ofGPUs(gpus, 'watts')), join: total },
  cpu: { ofNode: (s) => s.cpus, ofJob: (job) => job.cpus, join: total },
  memory: { ofNode: (s) => gib(s.memory_mib), ofJob: (job) => gib(job.memory_mib), join: total },
};

export const nodeName = (index) => (index ? `worker${index}` : 'head');

/** The span that ends with the nodes' latest sample, in equal steps. */
export function axisOf(nodes, span) {
  const end = highest(nodes.map((node) => node.now && Date.parse(node.now.time))) ?? Date.now();
  return { start: end - span, step: span / STEPS };
}

// Each step gets the mean of the samples that overlap it.
function resample(node, { start, step }, read) {
  const [sums, weights] = [Array(STEPS).fill(0), Array(STEPS).fill(0)];
  for (const sample of node.history ?? []) {
    const value = read(sample);
    const to = (Date.parse(sample.time) - start) / step;
    const from = to - (sample.seconds * 1000) / step;
    for (let i = Math.max(0, Math.floor(from)); value != null && i < Math.min(STEPS, to); i++) {
      const overlap = Math.min(to, i + 1) - Math.max(from, i);
      sums[i] += value * overlap;
      weights[i] += overlap;
    }
  }
  return sums.map((amount, i) => (weights[i] > 0 ? amount / weights[i] : null));
}

const across = (series, combine) => Array.from({ length: STEPS }, (_, i) => combine(series.map((s) => s.values[i])));
const partOf = (sample, id) => sample.jobs?.find((job) => job.job === id);

/** The IDs of the jobs that the samples know of, latest first. */
export const jobsIn = (nodes) =>
  [...new Set(nodes.flatMap((node) => node.history ?? []).flatMap((s) => s.jobs ?? []).map((job) => job.job))].sort((a, b) => b - a);

export const byNode = (nodes, axis, { ofNode }) => nodes.map((node) => ({ name: nodeName(node.node), values: resample(node, axis, ofNode) }));

/** One job, on each node that it ran on or that could not be asked. Only a running job's GPUs are known, and so its power. */
export const jobByNode = (nodes, axis, { ofJob }, id) => nodes.filter((node) => node.problem || jobsIn([node]).includes(id)).map((node) => {
  const places = node.steps?.find((step) => step.id.job === id && step.gpus)?.gpus ?? [];
  const read = (sample) => partOf(sample, id) && ofJob(partOf(sample, id), places.map((place) => sample.gpus?.[place]));
  return { name: nodeName(node.node), values: resample(node, axis, read) };
});

export const wholeJob = (nodes, axis, measure, id) => across(jobByNode(nodes, axis, measure, id), measure.join);

/** Stands in for more nodes than colours can tell apart. The odd one out still shows. */
export const summarised = (series) =>
  [['Mean', mean], ['Highest', highest], ['Lowest', lowest]].map(([name, combine]) => ({ name, values: across(series, combine) }));
