// Who is signed in, and what they may do. The server checks again; this only decides what is offered.
import { call, sleep } from './api.js';

export let me = null;

export async function identify() {
  const first = !me;
  me = await call('me/describe');
  if (first && !isTeam()) stayPresent();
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
