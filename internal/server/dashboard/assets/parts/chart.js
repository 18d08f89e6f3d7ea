// Charts of values over time: lines, or stacked bars. The legend reads out the point under the pointer or the arrow keys.
import { h } from '../core/dom.js';
import { sum } from '../core/format.js';
import { redraw } from '../core/screen.js';

const pointedAt = new Map();

/**
 * Each series is {name, values, colour}, with a value for each label; null leaves a gap.
 * Places, from 0 to 1, are where the labels lie; by default they are evenly spread.
 * The scale reaches at least to least, which keeps noise small and the scale's labels apart.
 */
export function chart({ title, labels, series, format, bars, least = 0, places = labels.map((_, i) => (i + 0.5) / labels.length) }) {
  series = series.map((s, i) => ({ colour: `var(--series-${i})`, ...s }));
  const heights = bars ? labels.map((_, i) => sum(series, (s) => s.values[i])) : series.flatMap((s) => s.values);
  const ticks = scale(Math.max(least, ...heights));
  const y = (value) => 100 - (100 * value) / ticks.at(-1);
  const at = pointedAt.get(title) < labels.length ? pointedAt.get(title) : null;
  const reading = ({ values }) => (at != null ? values[at] : bars ? sum(values) : values.at(-1));

  const point = (index) => {
    if (pointedAt.get(title) === index) return;
    pointedAt.set(title, index);
    redraw();
  };
  const nearest = (place) => places.reduce((best, p, i) => (Math.abs(p - place) < Math.abs(places[best] - place) ? i : best), 0);
  const onpointermove = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    point(nearest((clientX - box.left) / box.width));
  };
  const onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) point(Math.min(labels.length - 1, Math.max(0, (at ?? labels.length) + step)));
  };
  const marked = new Set((bars ? [0, 0.25, 0.5, 0.75, 1] : [0, 0.5, 1]).map(nearest));

  return h('figure.chart',
    h('figcaption', { 'aria-live': at != null && 'polite' },
      series.map((s) => h('span.series', h('i', { style: `background:${s.colour}` }), s.name, h('b', reading(s) == null ? '–' : format(reading(s))))),
      h('span.moment', at != null ? labels[at] : bars ? 'Total' : 'Latest')),
    h('div.plot', { tabindex: 0, role: 'img', 'aria-label': title, onpointermove, onkeydown, onpointerleave: () => point(), onblur: () => point() },
      h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
        h('path.grid', { d: ticks.map((tick) => `M0 ${y(tick)}H100`).join('') }),
        bars ? stacks(series, places, y, at) : series.map((s) => line(s, places, y)),
        !bars && at != null && h('path.cursor', { d: `M${100 * places[at]} 0V100` })),
      ticks.map((tick) => h('span.y', { style: `top:${y(tick)}%` }, format(tick))),
      [...marked].map((i) => h('span.x', { style: `left:${100 * places[i]}%;translate:${bars ? -50 : -100 * places[i]}%` }, labels[i]))));
}

// Round numbers from zero to just above the top.
function scale(top) {
  const rough = (top || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((n) => n * power >= rough) * power;
  return Array.from({ length: Math.ceil((top || 1) / step) + 1 }, (_, i) => i * step);
}

function stacks(series, places, y, at) {
  const width = Math.min(8, 70 / places.length);
  return places.map((place, i) => {
    let top = 0;
    return h('g', { class: at != null && at !== i && 'faded' }, series.map(({ values, colour }) => {
      top += values[i];
      return values[i] > 0 && h('rect', { x: 100 * place - width / 2, width, y: y(top), height: 100 - y(values[i]), style: `fill:${colour}` });
    }));
  });
}

function line({ values, colour }, places, y) {
  const stretches = [[]];
  values.forEach((value, i) => (value == null ? stretches.push([]) : stretches.at(-1).push([100 * places[i], y(value)])));
  return h('g', { style: `color:${colour}` }, stretches.filter((points) => points.length).map((points) => [
    h('path.area', { d: `M${points[0][0]} 100L${points.join('L')}V100z` }),
    h('path.line', { d: `M${points[0]}L${points.join('L')}` }),
  ]));
}
