// Cost over time, and by cluster.
import { atMostEvery, list } from '../core/api.js';
import { h } from '../core/dom.js';
import { DAY, duration, HOUR, machines, money, number, sum } from '../core/format.js';
import { choice } from '../core/screen.js';
import { isAdmin, isTeam } from '../core/session.js';
import { costIn, costSeries, hourlyNow, periods, timeIn } from '../core/spending.js';
import { chart } from '../parts/chart.js';
import { column, numeric, table } from '../parts/table.js';
import { card, clipped, empty, figures, filterBox, filtered, heading, link, none, picked, picker, price, status } from '../parts/widgets.js';

const RANGES = [[1, '1 hour'], [24, '24 hours'], [7 * 24, '7 days'], [30 * 24, '30 days']];
const GROUPS = { cluster: (c) => c.name, infra: (c) => c.infra, gpu: (c) => c.offer.accelerator?.name ?? 'No GPU', owner: (c) => c.owner.name, workspace: (c) => c.workspace || 'Unknown' };

export const costsPage = () => ({
  load: atMostEvery(15_000, () => list('clusters/costs', { days: 30, all_users: true })),
  view(all) {
    const hours = picked('range', RANGES, rangeFor(all));
    const range = { from: periods(hours)[0].from };
    const clusters = filtered(all.filter((c) => timeIn(c, range) > 0), (c) => [c.name, c.owner.name, c.infra, machines(c)]);
    const total = sum(clusters, (c) => costIn(c, range));
    const used = gpuTime(clusters, range);
    const everyones = isTeam() && isAdmin();
    const groups = [['cluster', 'Cluster'], ['infra', 'Infra'], ['gpu', 'GPU'], ...(everyones ? [['owner', 'Owner']] : []), ...(isTeam() ? [['workspace', 'Workspace']] : [])];
    const during = `in ${RANGES.find(([value]) => value === hours)[1]}`;
    return [
      heading(isAdmin() ? 'Costs' : 'Your costs', picker('range', RANGES, hours), filterBox()),
      figures(
        ['Spent', money(total), during], ['Spending now', `${money(hourlyNow(clusters))}/h`, `${money((hourlyNow(clusters) * DAY) / HOUR)} a day at this rate`],
        ['GPU hours', number(used.hours), during],
        ['On idle GPUs', used.measured ? money(used.idleCost) : '–', used.measured ? `${number(used.idle)} of ${number(used.measured)} measured GPU hours` : 'none were measured']),
      total > 0
        ? card(costTitle(hours), costChart(clusters, hours, GROUPS[picked('by', groups)]), picker('by', groups))
        : card(null, nothingSpent(during)),
      clusters.length > 0 && card('By user', ownerTable(clusters, range)),
      clusters.length > 0 && card('Clusters', table('costs', [
        column('Name', (c) => c.name, (c) => (c.status === 'TERMINATED' ? c.name : link('clusters', c.name))),
        column('Status', (c) => c.status, (c) => status(c.status)),
        everyones && column('Owner', (c) => c.owner.name, (c) => clipped(c.owner.name)),
        column('Infra', (c) => c.infra, (c) => clipped(c.infra)),
        column('Resources', machines),
        numeric('Time', (c) => timeIn(c, range), (c) => duration(timeIn(c, range))),
        ...idleColumns((c) => gpuTime([c], range)),
        numeric('Per hour', (c) => c.hourly_cost, (c) => price(c.hourly_cost)),
        numeric('Cost', (c) => costIn(c, range), (c) => price(costIn(c, range))),
      ], clusters.toSorted((a, b) => costIn(b, range) - costIn(a, range)), (c) => c.id)),
      h('p.dim', 'These are estimates from listed prices. Disks and traffic are not counted. A cluster’s idle time is spread evenly over its life.'),
    ];
  },
});

function nothingSpent(during) {
  if (choice('q')) return empty('Nothing matches', `No cluster that the filter picks has cost anything ${during}.`);
  if (!isAdmin()) return empty('Nothing matches', `No cluster of yours has cost anything ${during}. Only admins see other people’s costs.`);
  return empty(`Nothing has cost anything ${during}`, 'Clouds go by their listed prices. Kubernetes is free unless your config sets kubernetes.pricing.', 'aloft cost-report');
}

function gpuTime(clusters, range) {
  const within = (field) => sum(clusters, (c) => (c[field] * timeIn(c, range)) / (timeIn(c, { from: 0 }) || 1));
  return { hours: within('gpu_hours'), measured: within('measured_gpu_hours'), idle: within('idle_gpu_hours'), idleCost: within('idle_cost') };
}

const idleColumns = (timeOf) => [
  numeric('Idle GPU hours', (row) => timeOf(row).idle, (row) => (timeOf(row).measured ? number(timeOf(row).idle) : none)),
  numeric('On idle GPUs', (row) => timeOf(row).idleCost, (row) => price(timeOf(row).idleCost)),
];

const ownerTable = (clusters, range) => table('owners', [
  column('User', (o) => o.name, (o) => h('span.name', { title: o.name }, o.name)),
  numeric('Clusters', (o) => o.clusters),
  numeric('GPU hours', (o) => o.hours, (o) => number(o.hours)),
  ...idleColumns((o) => o),
  numeric('Cost', (o) => o.cost, (o) => price(o.cost)),
], [...Map.groupBy(clusters, (c) => c.owner.id).values()]
  .map((own) => ({ ...own[0].owner, ...gpuTime(own, range), clusters: own.length, cost: sum(own, (c) => costIn(c, range)) }))
  .sort((a, b) => b.cost - a.cost), (o) => o.id);

/** The shortest range, in hours, that shows all that these have cost. */
export const rangeFor = (clusters) =>
  (RANGES.find(([hours]) => !sum(clusters, (c) => costIn(c, { from: 0, to: Date.now() - hours * HOUR }))) ?? RANGES.at(-1))[0];

export const costTitle = (hours) => `Cost by the ${{ 1: 'minute', 24: 'hour' }[hours] ?? 'day'}`;

export function costChart(clusters, hours, groupOf) {
  const over = periods(hours);
  return chart({ title: 'Cost', bars: true, format: money, least: 0.04, labels: over.map((period) => period.label), series: costSeries(clusters, over, groupOf) });
}
