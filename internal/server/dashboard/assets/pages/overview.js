// What is running, what it costs, and what is free.
import { atMostEvery, call, list } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, money, number, sum } from '../core/format.js';
import { redraw } from '../core/screen.js';
import { isAdmin, mayRead, me } from '../core/session.js';
import { costIn, hourlyNow, periods } from '../core/spending.js';
import { meter } from '../parts/meter.js';
import { card, empty, figures, heading } from '../parts/widgets.js';
import { clusterTable, failuresCard, loadClusters, loadFailures } from './clusters.js';
import { costChart, costTitle, rangeFor } from './costs.js';
import { gpusOf, holders, loadStock } from './gpus.js';
import { jobTable } from './jobs.js';
import { loadServices, serviceTable } from './services.js';

const MOST_ROWS = 8;
const MOST_HOLDERS = 3;
const MOST_ASKED = 32;

export function overviewPage() {
  let stock = [];
  let onClusters;
  const countJobs = atMostEvery(30_000, jobsOnClusters);
  const loadCosts = atMostEvery(15_000, () => list('clusters/costs', { days: 2, all_users: true }));
  return {
    async load() {
      // A context that does not answer must not hold up the rest. The page of GPUs says why.
      loadStock().then((found) => { stock = found; }, () => { stock = []; }).then(redraw);
      const [clusters, queue, services, pools, costs, failures] = await Promise.all([
        loadClusters(), call('jobs/queue', { all_users: true, skip_finished: true, limit: 1000, with_activity: true }),
        loadServices(), loadServices(true), loadCosts(), loadFailures(),
      ]);
      countJobs(clusters).then((counted) => { onClusters = counted; }).then(redraw);
      return { clusters, queue, services, pools, costs, failures };
    },
    view: (data) => view(data, stock, onClusters),
  };
}

// Only a cluster knows its own jobs, and tells only its owner. Partial means that some clusters are not counted.
async function jobsOnClusters(clusters) {
  const up = clusters.filter((c) => !c.managed_by && c.status === 'UP');
  const answers = await Promise.allSettled(up.filter((c) => mayRead(c.owner.id)).slice(0, MOST_ASKED).map((c) => list('queue/list', { cluster: c.name })));
  const queues = answers.filter((answer) => answer.status === 'fulfilled').map((answer) => answer.value);
  return { running: queues.flat().filter((job) => job.status === 'RUNNING').length, partial: queues.length < up.length };
}

function view({ clusters, queue: { jobs, more }, services, pools, costs, failures }, stock, onClusters = { running: 0, partial: true }) {
  const own = clusters.filter((c) => !c.managed_by);
  const running = (items, state) => items.filter((item) => item.status === state).length;
  const gpus = sum(clusters, gpusOf);
  const hours = Math.min(24, rangeFor(costs));
  const types = stock.flatMap((region) => (region.types ?? []).map((type) => ({ ...type, infra: region.infra })));
  const lastDay = sum(costs, (c) => costIn(c, { from: periods(24)[0].from }));
  const all = (path) => h('a', { href: path }, 'See all');
  return [
    heading('Overview'),
    figures(
      ['Clusters up', running(own, 'UP'), `of ${number(own.length)}`, '/clusters'],
      ['Jobs running', `${number(running(jobs, 'RUNNING') + onClusters.running)}${more || onClusters.partial ? '+' : ''}`,
        `${number(running(jobs, 'RUNNING'))} of them managed`, '/jobs'],
      ['Services ready', running(services, 'READY'), `of ${number(services.length)}`, '/services'],
      ['Pools ready', running(pools, 'READY'), `of ${number(pools.length)}`, '/pools'],
      ['GPUs held', number(gpus), types.length ? `${number(sum(types, (type) => Math.max(0, type.free)))} free` : `by ${count(clusters.filter(gpusOf).length, 'cluster')}`, '/gpus'],
      [isAdmin() ? 'Spending' : 'Your spending', `${money(hourlyNow(costs))}/h`, `${money(lastDay)} in 24 hours`, '/costs']),
    limits(),
    failuresCard(failures.slice(0, MOST_HOLDERS), all('/clusters')),
    h('div.columns',
      lastDay > 0 && card(costTitle(hours), costChart(costs, hours, (c) => c.name), all('/costs')),
      types.length > 0 && card('GPUs', [
        h('div.meters', types.slice(0, MOST_ROWS).map((type) => meter(type.name, type, type.infra))),
        holders(clusters, MOST_HOLDERS),
      ], all('/gpus'))),
    own.length > 0 && card('Clusters', clusterTable(own.slice(0, MOST_ROWS)), all('/clusters')),
    jobs.length > 0 && card('Managed jobs', jobTable(jobs.slice(0, MOST_ROWS)), all('/jobs')),
    services.length > 0 && card('Services', serviceTable(services.slice(0, MOST_ROWS)), all('/services')),
    pools.length > 0 && card('Pools', serviceTable(pools.slice(0, MOST_ROWS), true), all('/pools')),
    own.length + jobs.length + services.length + pools.length === 0 &&
      card(null, empty('Nothing is running', 'Launch something, and it appears here by itself.', "aloft launch -c dev 'echo hello'")),
  ];
}

function limits() {
  const used = [['clusters', 'Clusters', number], ['gpus', 'GPUs', number], ['hourly_cost', 'Hourly cost', money]]
    .filter(([key]) => me.limits?.[key] != null)
    .map(([key, label, format]) => `${label}: ${format(me.holding?.[key] ?? 0)} of ${format(me.limits[key])}`);
  return used.length > 0 && h('p.notice', h('strong', 'Your limits. '), used.join(' · '));
}
