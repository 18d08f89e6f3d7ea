// Line icons, on a grid of 16.
import { h } from '../core/dom.js';

const RING = 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2';
const PATHS = {
  overview: 'M2.5 2.5h4v6h-4zM9.5 2.5h4v3h-4zM2.5 11.5h4v2h-4zM9.5 8.5h4v5h-4z',
  clusters: 'M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h.1M4.5 11.25h.1',
  jobs: `${RING}M6.7 5.7v4.6L10.4 8z`,
  pools: 'M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3',
  services: 'M1.5 8h3l2-5 3 10 2-5h3',
  gpus: 'M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5',
  volumes: 'M3 4c0-2.6 10-2.6 10 0S3 6.6 3 4v8c0 2.6 10 2.6 10 0V4M3 8c0 2.6 10 2.6 10 0',
  costs: 'M2 14h12M4 11.5v-3M8 11.5v-9M12 11.5v-6',
  tokens: 'M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6M7.2 8.8 13.5 2.5M11 5l2 2',
  users: 'M8 2a3 3 0 1 0 0 6 3 3 0 0 0 0-6M2.5 14c.8-4.6 10.2-4.6 11 0',
  audit: 'M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2',
  system: `${RING}v12M8 5h3M8 8h4M8 11h3`,
  light: 'M8 5.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7',
  dark: 'M13.5 9.5A6 6 0 1 1 6.5 2.5a5 5 0 0 0 7 7',
  keys: 'M1.5 4h13v8h-13zM5.5 9.5h5M4.5 6.5h.1M8 6.5h.1M11.5 6.5h.1',
  leave: 'M6.5 2.5H3v11h3.5M7 8h7M11.5 5.5 14 8l-2.5 2.5',
};

export const icon = (name) => h('svg.icon', { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, h('path', { d: PATHS[name] }));
