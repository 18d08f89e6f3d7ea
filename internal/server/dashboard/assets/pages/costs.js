// Cost over time, and by cluster.
import { atMostEvery, list } from '../core/api.js';
import { h } from '../core/dom.js';
import { DAY, duration, HOUR, machines, money, number, sum } from '../core/format.js';
import { isAdmin, isTeam } from '../core/session.js';
import { costIn, costSeries, hourlyNow, periods, timeIn } from '../core/spending.js';
import { chart } from '../parts/chart.js';
import { column, numeric, table } from '../parts/table.js';
import { card, clipped, empty, figures, filterBox, filtered, heading, link, picked, picker, price, status } from '../parts/widgets.js';

const RANGES = [[1, '1 hour'], [24, '24 hours'], [7 * 24, '7 days'], [30 * 24, '30 days']];
const GROUPS = { cluster: (c) => c.name, infra: (c) => c.infra, gpu: (c) => c.offer.accelerator?.name ?? 'No GPU', owner: (c) => c.owner.name, workspace: (c) => c.workspace || 'Unknown' };

export const costsPage = () => ({
  load: atMostEvery(15_000, () => list('clusters/costs', { days: 30, all_users: true })),
  view(all) {
    const hours = picked('range', RANGES, rangeFor(all));
    const range = { from: periods(hours)[0].from };
    const clusters = filtered(all.filter((c) => timeIn(c, range) > 0), (c) => [c.name, c.owner.name, c.infra, machines(c)]);
    const total = sum(clusters, (c) => costIn(c, range));
    const gpuHours = sum(clusters, (c) => ((c.offer.accelerator?.count ?? 0) * c.num_nodes * timeIn(c, range)) / HOUR);
    const everyones = isTeam() && isAdmin();
    const groups = [['cluster', 'Cluster'], ['infra', 'Infra'], ['gpu', 'GPU'], ...(everyones ? [['owner', 'Owner']] : []), ...(isTeam() ? [['workspace', 'Workspace']] : [])];
    const during = `in ${RANGES.find(([value]) => value === hours)[1]}`;
    return [
      heading(isAdmin() ? 'Costs' : 'Your costs', picker('range', RANGES, hours), filterBox()),
      figures(
        ['Spent', money(total), during], ['Spending now', `${money(hourlyNow(clusters))}/h`, `${money((hourlyNow(clusters) * DAY) / HOUR)} a day at this rate`],
        ['GPU hours', number(gpuHours), during]),
      total > 0
        ? card(costTitle(hours), costChart(clusters, hours, GROUPS[picked('by', groups)]), picker('by', groups))
        : card(null, empty('Nothing has cost anything', 'Clouds go by their listed prices. Kubernetes is free unless your config sets kubernetes.pricing.', 'aloft cost-report')),
      clusters.length > 0 && card('Clusters', table('costs', [
        column('Name', (c) => c.name, (c) => (c.status === 'TERMINATED' ? c.name : link('clusters', c.name))),
        column('Status', (c) => c.status, (c) => status(c.status)),
        everyones && column('Owner', (c) => c.owner.name),
        column('Infra', (c) => c.infra, (c) => clipped(c.infra)),
        column('Resources', machines),
        numeric('Time', (c) => timeIn(c, range), (c) => duration(timeIn(c, range))),
        numeric('Per hour', (c) => c.hourly_cost, (c) => price(c.hourly_cost)),
        numeric('Cost', (c) => costIn(c, range), (c) => price(costIn(c, range))),
      ], clusters.toSorted((a, b) => costIn(b, range) - costIn(a, range)), (c) => c.id)),
      h('p.dim', 'These are estimates from listed prices. Disks and traffic are not counted.'),
    ];
  },
});

/** The shortest range, in hours, that shows all that these have cost. */
export const rangeFor = (clusters) =>
  (RANGES.find(([hours]) => !sum(clusters, (c) => costIn(c, { from: 0, to: Date.now() - hours * HOUR }))) ?? RANGES.at(-1))[0];

export const costTitle = (hours) => `Cost by the ${{ 1: 'minute', 24: 'hour' }[hours] ?? 'day'}`;

export function costChart(clusters, hours, groupOf) {
  const over = periods(hours);
  return chart({ title: 'Cost', bars: true, format: money, labels: over.map((period) => period.label), series: costSeries(clusters, over, groupOf) });
}
