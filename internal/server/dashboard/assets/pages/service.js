// One service with its traffic, or one pool with its jobs.
import { call, list } from '../core/api.js';
import { h } from '../core/dom.js';
import { clock, exactClock, latency, machines, money, number } from '../core/format.js';
import { choice, choose } from '../core/screen.js';
import { isTeam, mayRead } from '../core/session.js';
import { logSlot } from '../log/viewer.js';
import { chart } from '../parts/chart.js';
import { column, numeric, remarks, table } from '../parts/table.js';
import { card, clipped, copyable, empty, facts, filterBox, itemHeading, link, none, notice, picked, picker, source, status, when, withheld } from '../parts/widgets.js';
import { filteredJobs, jobTable } from './jobs.js';
import { downService, endpoint, hourly, loadServices, readiness, servingVersions } from './services.js';

const RANGES = [[15, '15 minutes'], [60, '1 hour'], [360, '6 hours'], [1440, '24 hours']];

export const servicePage = itemPage({
  section: ['services', 'Services'], noun: 'service', member: 'Replica', pool: false, logs: [['', 'Controller'], ['balancer', 'Balancer']],
  loadWork: (name) => list('services/traffic', { name, minutes: picked('range', RANGES) }),
  viewWork: traffic,
});

export const poolPage = itemPage({
  section: ['pools', 'Pools'], noun: 'pool', member: 'Worker', pool: true, logs: [['', 'Controller']],
  loadWork: (pool) => call('jobs/queue', { pool, all_users: true, limit: 200, with_activity: true }),
  viewWork: ({ jobs }, name) => card('Latest jobs', jobs.length
    ? h('div.short', jobTable(filteredJobs(jobs)))
    : empty('No jobs yet', 'They start on whichever worker has room.', `aloft jobs launch --pool ${name} task.yaml`), jobs.length > 0 && filterBox()),
});

function itemPage({ section, noun, member, pool, logs, loadWork, viewWork }) {
  return (name, left) => {
    const log = logSlot(left);
    return {
      async load() {
        const service = (await loadServices(pool)).find((s) => s.name === name);
        return { service, work: service && mayRead(service.owner.id) && await loadWork(name) };
      },
      view({ service: s, work }) {
        if (!s) return [itemHeading(section, name), card(null, empty(`There is no such ${noun}`, 'It may have been taken down.'))];
        const replica = s.replicas?.find((r) => String(r.id) === choice('log'));
        const options = replica ? [...logs, [replica.id, `${member} ${replica.id}`]] : logs;
        const which = picked('log', options);
        const [, whose] = options.find(([value]) => value === which);
        return [
          itemHeading(section, name, status(s.status), downService(s)),
          notice(s.problem, ['FAILED', 'ROLLED_BACK'].includes(s.rollout) ? 'bad' : 'warn'),
          notice(s.canary, ''),
          facts(
            ['Endpoint', s.port && copyable(endpoint(s))], [`${member}s`, readiness(s)], ['Scaling', s.scaling], ['Balancing', !pool && s.balancing],
            ['Version', servingVersions(s)], ['Owner', isTeam() && s.owner.name], ['Created', when(s.created)], ['Cost', hourly(s) && `${money(hourly(s))}/h`]),
          work && viewWork(work, name),
          s.replicas?.length > 0 && card(`${member}s`, replicas(s, member, replica?.id)),
          source('Envs', Object.entries(s.envs ?? {}).map(([key, value]) => `${key}=${value}`).join('\n') || null),
          work ? [
            options.length > 1 && picker('log', options),
            log({
              title: `${whose} log`, file: `${name}-${whose.toLowerCase().replace(' ', '-')}`, of: s.created,
              operation: 'services/logs', request: { name, pool, replica: replica?.id, balancer: which === 'balancer' },
            }),
          ] : withheld(s.owner.name, noun, pool ? 'jobs and logs' : 'traffic and logs'),
        ];
      },
    };
  };
}

const replicas = (s, member, current) => table('replicas', [
  column(member, (r) => r.id, (r) => (mayRead(s.owner.id) ? h('button.name', { title: 'Show its log', onclick: () => choose('log', r.id) }, `${member} ${r.id}`) : r.id)),
  column('Status', (r) => r.status, (r) => status(r.status)),
  column('Cluster', (r) => r.cluster, (r) => (r.removed ? none : link('clusters', r.cluster))),
  column('Infra', (r) => r.infra, (r) => clipped(r.infra)),
  column('Resources', machines),
  column('Launched', (r) => r.id, (r) => when(r.launched)),
  numeric('Version', (r) => r.version),
  remarks((r) => r.reason),
], s.replicas, (r) => r.id, current);

function traffic(points) {
  const times = points.map((p) => Date.parse(p.time));
  const span = times.at(-1) - times[0];
  const plot = (title, format, ...series) => card(title, chart({
    title, format, labels: times.map((time) => (picked('range', RANGES) > 60 ? clock(time) : exactClock(time))), places: times.map((time) => (time - times[0]) / span),
    series: series.map(([name, colour, valueOf]) => ({ name, colour: `var(${colour})`, values: points.map(valueOf) })),
  }));
  const ifAnswered = (key) => (p) => p[key] || null;
  return [
    picker('range', RANGES),
    points.length < 2 ? card(null, empty('No traffic has been measured yet', 'The charts begin within a minute.')) : h('div.columns.thirds',
      plot('Requests a second', number, ['Requests', '--series-0', (p) => p.requests_per_second]),
      plot('Latency', latency, ['p50', '--series-1', ifAnswered('p50')], ['p99', '--series-2', ifAnswered('p99')]),
      plot('Errors a second', number, ['Errors', '--bad', (p) => p.errors_per_second])),
  ];
}
