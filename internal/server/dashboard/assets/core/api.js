// The server's operations, as docs/http-api.md describes them.

const CALL_TIMEOUT = 60_000;

export class ApiError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** Whether asking again may help. */
export const isPassing = (error) => ['unreachable', 'unavailable', 'busy'].includes(error.code);

const unreachable = () => new ApiError({ code: 'unreachable', message: 'The server does not answer.' });

async function post(operation, body, { accept = 'application/json', signal } = {}) {
  const headers = { 'Content-Type': 'application/json', Accept: accept };
  const response = await fetch(`/api/v1/${operation}`, { method: 'POST', headers, body: JSON.stringify(body), signal }).catch(() => null);
  if (response?.ok) return response;
  const refusal = await response?.json().catch(() => null); // a proxy's is not JSON
  throw refusal?.error ? new ApiError(refusal.error) : unreachable();
}

/** Returns the result of a quick operation. */
export async function call(operation, request = {}) {
  const response = await post(operation, { request }, { signal: AbortSignal.timeout(CALL_TIMEOUT) });
  return (await response.json().catch(() => Promise.reject(unreachable()))).result;
}

/** Is call, for an operation that lists. */
export const list = async (operation, request) => (await call(operation, request)) ?? [];

/** Yields an operation's frames, and returns its result or throws. */
export async function* frames(operation, body, signal) {
  const response = await post(operation, body, { accept: 'application/x-ndjson', signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw unreachable();
    const lines = (rest + value).split('\n');
    rest = lines.pop();
    for (const line of lines) {
      const frame = JSON.parse(line);
      if (frame.error) throw new ApiError(frame.error);
      if ('result' in frame) return frame.result;
      yield frame;
    }
  }
}

/** Returns the result of a slow operation, which runs in the workspace of what it acts on. */
export async function perform(operation, request, workspace) {
  const progress = frames(operation, { request, workspace });
  for (;;) {
    const { done, value } = await progress.next();
    if (done) return value;
  }
}

/** Saves the whole output of a streaming operation as a file. Its type keeps the browser from showing it as a page. */
export async function download(operation, request, name) {
  const output = await (await post(operation, { request })).blob();
  const href = URL.createObjectURL(output.slice(0, output.size, 'application/octet-stream'));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Wraps a costly load, so that it is made at most once in a period. */
export function atMostEvery(period, load) {
  let result;
  let made = -Infinity;
  return (...args) => {
    if (performance.now() - made >= period) [result, made] = [load(...args), performance.now()];
    return result;
  };
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
