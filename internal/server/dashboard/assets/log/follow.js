// Follows a log through cut connections, without a gap or a repeat.
import { frames, isPassing, sleep } from '../core/api.js';

/** Tells a sink of each piece of text, of its state, and when it must start afresh. */
export async function follow(operation, request, sink, signal) {
  let pinned, decoder, skip;
  while (!signal.aborted) {
    if (!pinned) { // the last lines are no longer the same lines
      [decoder, skip] = [new TextDecoder(), 0];
      sink.restart();
    }
    // A hidden tab lets go of its connection, of which a browser allows a host six.
    const hidden = new AbortController();
    document.addEventListener('visibilitychange', () => hidden.abort(), { signal: hidden.signal });
    try {
      sink.state('Live');
      for await (const frame of frames(operation, { request: pinned ?? request, skip }, AbortSignal.any([signal, hidden.signal]))) {
        pinned ??= frame.pin;
        if (!frame.output) continue;
        const bytes = fromBase64(frame.output);
        skip += bytes.length;
        sink.write(decoder.decode(bytes, { stream: true }));
      }
      return sink.state('Ended');
    } catch (error) {
      if (!isPassing(error)) return sink.state('Failed', error.message);
      sink.state('Reconnecting');
    } finally {
      hidden.abort();
    }
    do await sleep(1000); while (document.hidden && !signal.aborted);
  }
}

function fromBase64(encoded) {
  const text = atob(encoded);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}
