// Volumes, and what is using each.
import { atMostEvery, list, perform } from '../core/api.js';
import { h } from '../core/dom.js';
import { number } from '../core/format.js';
import { isAdmin, isTeam, mayChange, me } from '../core/session.js';
import { confirmed } from '../parts/dialog.js';
import { actions, column, numeric, remarks, table } from '../parts/table.js';
import { card, clipped, empty, filterBox, filtered, heading, none, status, when } from '../parts/widgets.js';

const isMounted = (v) => v.used_by?.some((user) => !v.needed_by?.includes(user));

export function volumesPage() {
  const loader = () => atMostEvery(15_000, () => list('volumes/list'));
  let load = loader();
  const remove = (v) => !v.used_by && !v.ephemeral && (isAdmin() || (v.user === me.name && mayChange(me.id))) && confirmed('Delete', {
    question: `Delete ${v.name}?`, effect: 'What is on it may be lost for good.', done: `${v.name} is deleted.`,
    work: () => perform('volumes/delete', { names: [v.name] }).finally(() => { load = loader(); }),
  });
  return {
    load: () => load(),
    view: (volumes) => [
      heading('Volumes', filterBox()),
      card(null, volumes.length ? table('volumes', [
        column('Name', (v) => v.name, (v) => h('span.name', { title: v.name }, v.name)),
        column('Status', (v) => v.status, (v) => status(v.status, v.message)),
        isTeam() && column('Owner', (v) => v.user, (v) => clipped(v.user)),
        column('Infra', (v) => v.infra, (v) => clipped(v.infra)),
        column('Type', (v) => v.type),
        numeric('Size', (v) => v.size_gb ?? 0, (v) => (v.size_gb ? `${number(v.size_gb)} GiB` : none)),
        { title: 'Used by', cell: (v) => clipped(v.used_by?.join(', ')) },
        column('Last used', (v) => v.last_use, (v) => (isMounted(v) ? 'Now' : when(v.last_use))),
        remarks((v) => v.message),
        actions(remove),
      ], filtered(volumes, (v) => [v.name, v.user, v.infra, v.status, v.used_by]), (v) => v.name)
        : empty('No volumes', 'A volume keeps datasets and checkpoints after a cluster is gone.', 'aloft volumes apply volume.yaml')),
    ],
  };
}
