// What a managed job leaves behind: its artifacts, and the machines that keep_failed holds.
import { call, download } from '../core/api.js';
import { h } from '../core/dom.js';
import { bytes, count, moment, number, sum } from '../core/format.js';
import { actions, column, numeric, table } from './table.js';
import { toast } from './toast.js';
import { card, clipped, copyable, notice } from './widgets.js';

const latest = (task) => task.attempts?.at(-1);
const isCollecting = (task) => task.artifacts && !task.artifacts.collected;

/** Returns a function that lists a job's artifacts. It asks again only when a task has new ones. */
export function artifactLister() {
  let known, list;
  return async (job) => {
    const counts = job.tasks.map((task) => task.artifacts?.files || '').join('');
    if (counts && counts !== known && !job.tasks.some(isCollecting)) {
      list = await call('jobs/artifacts', { id: job.id })
        .catch((error) => (error.code === 'not_found' ? { problem: error.message } : Promise.reject(error)));
      known = counts;
    }
    return list;
  };
}

function downloadButton(label, name, request) {
  const onclick = () => download('jobs/download', request, name).then(() => `Downloaded ${name}.`, (error) => error).then(toast(`Fetching ${name}…`));
  return h('button', { onclick, 'aria-label': `Download ${name}` }, label);
}

export function artifactsCard(job, list = {}) {
  if (!job.tasks.some((task) => task.rules.artifacts) || job.schedule) return null;
  const { files = [], more, problem } = list;
  const total = (field) => sum(job.tasks, (task) => task.artifacts?.[field] ?? 0);
  const none = job.tasks.some(isCollecting) ? 'They are being collected.' : job.done ? 'None were kept.' : 'They are kept when the job ends.';
  return card('Artifacts', [
    notice(problem),
    job.tasks.map((task) => task.artifacts?.left_out?.map((why) => notice(job.tasks.length > 1 ? `task ${task.name}: ${why}` : why))),
    files.length > 0 ? fileTable(job, files) : !problem && h('p.aside', none),
    more && h('p.aside', `These are the first ${number(files.length)}. Download all has the others.`),
  ], files.length > 0 && [
    h('span.dim', `${count(total('files'), 'file')}, ${bytes(total('bytes'))}`),
    downloadButton('Download all', `job-${job.id}-artifacts.tar`, { id: job.id }),
  ]);
}

const fileTable = (job, files) => table('artifacts', [
  column('Path', (file) => file.path, (file) => clipped(file.link ? `${file.path} → ${file.link}` : file.path)),
  numeric('Size', (file) => file.size, (file) => bytes(file.size)),
  actions((file) => !file.link && downloadButton('Download', file.path.split('/').at(-1), { id: job.id, path: `./${file.path}`, raw: true })),
], files, (file) => file.path);

/** When a failed task gives up the machines that it was left, or null if it has none. */
export const keptUntil = (task) => (task.kept_until ? Date.parse(task.kept_until) : null);

export const keptNotice = (task, whose) => keptUntil(task) &&
  h('p.notice', `${whose} machines stay up until ${moment(keptUntil(task))}. `, copyable(`aloft ssh ${latest(task).placement.cluster}`));
