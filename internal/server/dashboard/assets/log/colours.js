// The styles that a program asks for with ESC [ ... m. Only numbers get from a log into CSS.

export const PLAIN = {};

const SWITCHES = {
  1: { bold: true }, 2: { faint: true }, 3: { italic: true }, 4: { underline: true },
  22: { bold: false, faint: false }, 23: { italic: false }, 24: { underline: false }, 39: { ink: null }, 49: { paper: null },
};

export function restyle(style, parameters) {
  const codes = parameters.replace('::', ':').split(/[;:]/).map((code) => Math.min(255, parseInt(code, 10) || 0));
  while (codes.length) {
    const code = codes.shift();
    const layer = (code >= 40 && code < 50) || code >= 100 ? 'paper' : 'ink';
    if (code === 0) style = PLAIN;
    else if (code in SWITCHES) style = { ...style, ...SWITCHES[code] };
    else if (code === 38 || code === 48) style = { ...style, [layer]: codes.shift() === 5 ? indexed(codes.shift() ?? 0) : rgb(codes.splice(0, 3)) };
    else if ([3, 4, 9, 10].includes(Math.floor(code / 10)) && code % 10 < 8) style = { ...style, [layer]: indexed(code % 10) };
  }
  return style;
}

const rgb = (levels) => `rgb(${levels.join(' ')})`;

function indexed(n) {
  if (n < 16) return `var(--ansi-${n % 8})`;
  if (n >= 232) return rgb(Array(3).fill(8 + 10 * (n - 232)));
  return rgb([36, 6, 1].map((step) => Math.floor((n - 16) / step) % 6).map((level) => level && 55 + 40 * level));
}

export const css = ({ ink, paper, bold, faint, italic, underline }) => [
  ink && `color:${ink}`, paper && `background:color-mix(in srgb, ${paper} 35%, transparent)`, bold && 'font-weight:700',
  faint && 'opacity:.65', italic && 'font-style:italic', underline && 'text-decoration:underline',
].filter(Boolean).join(';');
