// Spreads what clusters have cost over time.
import { clock, day, HOUR, MINUTE, sum } from './format.js';

const MOST_SERIES = 5;

/** Cuts the last so many hours into minutes, hours or local days, oldest first. */
export function periods(hours) {
  const length = { 1: 60, 24: 24 }[hours] ?? hours / 24;
  const now = Date.now();
  const edge = (back) => {
    const time = new Date(now);
    if (hours === 1) return time.setSeconds(0, 0) - back * MINUTE;
    if (hours === 24) return time.setMinutes(0, 0, 0) - back * HOUR;
    time.setDate(time.getDate() - back);
    return time.setHours(0, 0, 0, 0);
  };
  return Array.from({ length }, (_, i) => {
    const from = edge(length - 1 - i);
    return { from, to: edge(length - 2 - i), label: hours > 24 ? day(from) : clock(from) };
  });
}

/** The milliseconds for which a cluster was paid for in a period. */
export const timeIn = (cluster, { from, to = Infinity }) =>
  sum(cluster.spans, (span) => Math.max(0, Math.min(to, span.ended ? Date.parse(span.ended) : Date.now()) - Math.max(from, Date.parse(span.started))));

// The server's total is the authority: a cluster's price may have changed between its spans.
export const costIn = (cluster, period) => (cluster.cost ? (cluster.cost * timeIn(cluster, period)) / (timeIn(cluster, { from: 0 }) || 1) : 0);

export const hourlyNow = (clusters) => sum(clusters, (c) => (c.spans.some((span) => !span.ended) ? c.hourly_cost : 0));

/** One series for each of the dearest groups, and one for the rest. */
export function costSeries(clusters, over, groupOf) {
  const series = (name, members) => ({ name, values: over.map((period) => sum(members, (c) => costIn(c, period))) });
  const groups = [...Map.groupBy(clusters, groupOf)]
    .map(([name, members]) => ({ ...series(name, members), members }))
    .filter((s) => sum(s.values) > 0)
    .sort((a, b) => sum(b.values) - sum(a.values));
  const rest = groups.splice(MOST_SERIES).flatMap((s) => s.members);
  return rest.length ? [...groups, series('Others', rest)] : groups;
}
