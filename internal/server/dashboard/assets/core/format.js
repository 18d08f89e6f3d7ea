// Numbers and times, as people read them.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const sum = (items, amount = (item) => item) => items.reduce((total, item) => total + amount(item), 0);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
export const number = (n) => n.toLocaleString('en-US', Math.abs(n) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function money(usd) {
  if (usd > 0 && usd < 0.005) return '<$0.01';
  return usd.toLocaleString('en-US', { style: 'currency', currency: 'USD', maximumFractionDigits: usd < 1000 ? 2 : 0 });
}

export function bytes(size) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return unit ? `${(size / 1024 ** unit).toFixed(1)} ${'KMGT'[unit - 1]}iB` : `${size} B`;
}

export const latency = (seconds) => (seconds < 1 ? `${number(seconds * 1000)} ms` : `${number(seconds)} s`);

export function duration(milliseconds) {
  const s = Math.max(0, Math.round(milliseconds / 1000));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

/** The time from start to end, or to now while there is no end. */
export const elapsed = (start, end) => (start ? (end ? Date.parse(end) : Date.now()) - Date.parse(start) : 0);

export function relative(time) {
  const past = elapsed(time);
  if (Math.abs(past) < 10_000) return 'just now';
  const [amount] = duration(Math.abs(past)).split(' ');
  return past > 0 ? `${amount} ago` : `in ${amount}`;
}

export const clock = (time, second) => new Date(time).toLocaleTimeString([], { hour: '2-digit', minute: '2-digit', second, hourCycle: 'h23' });
export const exactClock = (time) => clock(time, '2-digit');
export const day = (time) => new Date(time).toLocaleDateString([], { month: 'short', day: 'numeric' });
export const moment = (time) => `${day(time)}, ${exactClock(time)}`;

/** What a cluster or a replica holds. */
export function machines({ offer, num_nodes: nodes }) {
  const type = offer.instance_type?.includes('CPU--') ? '' : offer.instance_type; // a pod's only spells out its size
  const parts = [
    offer.accelerator && `${offer.accelerator.name}:${offer.accelerator.count}`,
    type || (offer.cpus && `${number(offer.cpus)} CPU`),
    !type && offer.memory_gb && `${number(offer.memory_gb)} GB`,
    offer.spot && 'spot',
  ].filter(Boolean);
  return (nodes > 1 ? `${nodes} × ` : '') + parts.join(' · ');
}
