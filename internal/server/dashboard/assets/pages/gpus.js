// Free and used GPUs, by context or pool and by node.
import { atMostEvery, list } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, money } from '../core/format.js';
import { meter } from '../parts/meter.js';
import { column, numeric, table } from '../parts/table.js';
import { card, clipped, empty, filterBox, filtered, heading, link, notice, when } from '../parts/widgets.js';
import { loadClusters } from './clusters.js';

// Counting them lists every pod of every context.
export const loadStock = atMostEvery(15_000, () => list('gpus/list'));

export const gpusPage = () => ({
  load: () => Promise.all([loadStock(), loadClusters()]),
  view: ([stock, clusters]) => [
    heading('GPUs', filterBox()),
    stock.map(region),
    !stock.length && card(null, empty('No GPUs to count', 'Kubernetes contexts and SSH node pools show here. For the clouds, compare prices.', 'aloft gpus list')),
    clusters.some(gpusOf) && card('Clusters with GPUs', holders(filtered(clusters, (c) => [c.name, c.owner.name, c.infra, c.offer.accelerator?.name]))),
  ],
});

export const gpusOf = (c) => (c.status === 'STOPPED' ? 0 : (c.offer.accelerator?.count ?? 0) * c.num_nodes);

/** The clusters that hold GPUs, largest first. With a limit, it is also narrow. */
export const holders = (clusters, limit) => clusters.some(gpusOf) && table('holders', [
  column('Held by', (c) => c.name, (c) => link('clusters', c.name)),
  column('Owner', (c) => c.owner.name, (c) => clipped(c.owner.name)),
  !limit && column('Infra', (c) => c.infra, (c) => clipped(c.infra)),
  column('Since', (c) => Date.parse(c.launched), (c) => when(c.launched)),
  numeric('GPUs', gpusOf, (c) => `${gpusOf(c)} × ${c.offer.accelerator.name}`),
], clusters.filter(gpusOf).sort((a, b) => gpusOf(b) - gpusOf(a)).slice(0, limit), (c) => c.name);

function region({ infra, problem, notes = [], types, nodes = [] }) {
  const shown = filtered(nodes, (node) => [infra, node.node, node.accelerator]);
  return card(infra, [
    notice(problem, 'bad'),
    notes.map((note) => notice(note, '')),
    !problem && !shown.length && h('p.aside', nodes.length ? 'Nothing matches.' : 'No node here has GPUs.'),
    (types ?? []).map((type) => ofType(type, shown.filter((node) => node.accelerator === type.name))),
  ], nodes.length > 0 && h('span.dim', count(new Set(nodes.map((node) => node.node)).size, 'node')));
}

function ofType(type, nodes) {
  const terms = [type.hourly_cost && `${money(type.hourly_cost)}/h each`, type.shared && 'time slices'].filter(Boolean).join(' · ');
  return nodes.length > 0 && h('div.meters.stock', { key: type.name }, meter(type.name, type, terms), nodes.map((node) => meter(node.node, node, node.remark)));
}
