// Who is signed in, and what they may do. The server checks again; this only decides what is offered.
import { call, sleep } from './api.js';

export let me = null;

/** Returns whether their role has changed. */
export async function identify() {
  const before = me;
  me = await call('me/describe');
  if (!before && !isTeam()) stayPresent();
  return Boolean(before) && before.role !== me.role;
}

export const isTeam = () => Boolean(me?.role);
export const isAdmin = () => !isTeam() || me.role === 'admin';
export const mayRead = (ownerID) => isAdmin() || ownerID === me.id;
export const mayChange = (ownerID) => mayRead(ownerID) && me.role !== 'viewer';

// Keeps a private server up. One tab does it for all, as a browser allows a host six connections.
function stayPresent() {
  navigator.locks?.request('presence', async () => {
    for (;; await sleep(5000)) {
      await fetch('/presence', { redirect: 'error' }).then((response) => response.text()).catch(() => {});
    }
  });
}
