// Free and used GPUs, by context or pool and by node.
import { atMostEvery, list } from '../core/api.js';
import { h } from '../core/dom.js';
import { count, money, number, sum } from '../core/format.js';
import { isAdmin } from '../core/session.js';
import { meter } from '../parts/meter.js';
import { column, numeric, table } from '../parts/table.js';
import { activityColumns } from '../parts/usage.js';
import { card, clipped, empty, filterBox, filtered, heading, link, notice, status, when, wrapped } from '../parts/widgets.js';
import { loadClusters } from './clusters.js';

// Counting them lists every pod of every context.
export const loadStock = atMostEvery(15_000, () => list('gpus/list'));

export const gpusPage = () => ({
  load: () => Promise.all([loadStock(), loadClusters()]),
  view: ([stock, clusters]) => [
    heading('GPUs', filterBox()),
    stock.map((found) => region(found, clusters)),
    !stock.length && card(null, empty('No GPUs to count', 'Kubernetes contexts and SSH node pools show here. For the clouds, compare prices.', 'aloft gpus list')),
    clusters.some(gpusAsked) && card('Clusters with GPUs',
      holders(filtered(clusters, (c) => [c.name, c.owner.name, c.infra, c.offer.accelerator?.name, ...hostsOf(c)]))),
  ],
});

const gpusAsked = (c) => (c.status === 'STOPPED' ? 0 : (c.offer.accelerator?.count ?? 0) * c.num_nodes);
/** A cluster that has never been up may be waiting for its GPUs. */
export const gpusOf = (c) => (c.ever_up ? gpusAsked(c) : 0);
const hostsOf = (c) => (gpusOf(c) ? c.nodes ?? [] : []).filter((node) => !node.problem).map((node) => node.host ?? node.id);
const since = (c) => c.up_since ?? c.launched;

/** The clusters that hold GPUs, largest first, and then those that wait for some. With a limit, it is also narrow. */
export const holders = (clusters, limit) => clusters.some(gpusAsked) && table('holders', [
  column('Cluster', (c) => c.name, (c) => link('clusters', c.name)),
  column('Owner', (c) => c.owner.name, (c) => clipped(c.owner.name)),
  !limit && column('Infra', (c) => c.infra, (c) => clipped(c.infra)),
  !limit && { title: 'Nodes', cell: (c) => wrapped([...new Set(hostsOf(c))].join(', ')) },
  column('Since', (c) => Date.parse(since(c)), (c) => (gpusOf(c) ? when(since(c)) : status('WAITING'))),
  numeric('GPUs', gpusAsked, (c) => `${gpusAsked(c)} × ${c.offer.accelerator.name}`),
  ...(limit ? [] : activityColumns(clusters, (c) => c.activity)),
], clusters.filter(gpusAsked).sort((a, b) => gpusOf(b) - gpusOf(a)).slice(0, limit), (c) => c.name);

function region({ infra, problem, notes = [], types, nodes = [] }, clusters) {
  const here = clusters.filter((c) => c.infra === infra);
  const described = nodes.map((node) => ({ ...node, remark: [whoHolds(node, here), node.remark].filter(Boolean).join(' · ') }));
  const shown = filtered(described, (node) => [infra, node.node, node.accelerator, node.remark]);
  return card(infra, [
    notice(problem, 'bad'),
    notes.map((note) => notice(note, '')),
    !problem && !shown.length && h('p.aside', nodes.length ? 'Nothing matches.' : 'No node here has GPUs.'),
    (types ?? []).map((type) => ofType(type, shown.filter((node) => node.accelerator === type.name))),
  ], nodes.length > 0 && h('span.dim', count(new Set(nodes.map((node) => node.node)).size, 'node')));
}

function whoHolds(node, clusters) {
  const held = clusters.map((c) => [c.name, hostsOf(c).filter((host) => host === node.node).length * (c.offer.accelerator?.count ?? 0)]).filter(([, gpus]) => gpus);
  const rest = node.free < 0 ? 0 : node.total - node.free - sum(held, ([, gpus]) => gpus);
  // The nodes of other people's clusters are known only to admins.
  const others = isAdmin() ? 'from outside these clusters' : 'by other people, or from outside aloft';
  return [...held.map(([name, gpus]) => `${name} holds ${number(gpus)}`), rest > 0 && `${number(rest)} used ${others}`].filter(Boolean).join(' · ');
}

function ofType(type, nodes) {
  const terms = [type.hourly_cost && `${money(type.hourly_cost)}/h each`, type.shared && 'time slices'].filter(Boolean).join(' · ');
  return nodes.length > 0 && h('div.meters.stock', { key: type.name }, meter(type.name, type, terms), nodes.map((node) => meter(node.node, node, node.remark)));
}
