// Who may use the server, with what tokens, and what they have done.
import { call, list } from '../core/api.js';
import { h } from '../core/dom.js';
import { DAY, moment, sentence } from '../core/format.js';
import { isAdmin, isTeam, me } from '../core/session.js';
import { confirmed, field, form, inform, select } from '../parts/dialog.js';
import { actions, column, remarks, table } from '../parts/table.js';
import { card, clipped, copyable, filterBox, filtered, heading, status, when, wrapped } from '../parts/widgets.js';

const ROLES = [['viewer', 'Viewer: looks'], ['user', 'User: launches, and manages their own'], ['admin', 'Admin: manages everything']];
const LIVES = [[1, '1 day'], [30, '30 days'], [365, '1 year'], [0, 'Never']];
const KINDS = { bearer: 'Token', session: 'Browser session', link: 'Sign-in link' };

function newToken(user) {
  const fields = [field('Label', h('input', { name: 'label', placeholder: 'What it is for', autocomplete: 'off' })), field('Expires', select('days', LIVES, 30))];
  form(`New token for ${user}`, fields, 'Create', async ({ label, days }) => {
    const { secret, expires } = await call('tokens/create', { user, label, expires_in_seconds: (days * DAY) / 1000 });
    // It may expire sooner than was asked, as it cannot outlive the token that this browser signed in with.
    const end = expires ? `It expires on ${moment(expires)}.` : 'It never expires.';
    inform('Copy the token now', [h('p.dim', `Only its hash is kept, so it cannot be shown again. ${end}`), copyable(secret)]);
  });
}

export const tokensPage = () => ({
  load: () => list('tokens/list', { all_users: isAdmin() }),
  view: (tokens) => [
    heading('Tokens', filterBox(), h('button.primary', { onclick: () => newToken(me.name) }, 'New token')),
    card(null, table('tokens', [
      column('Label', (t) => t.label, (t) => h('span.name', clipped(t.label))),
      column('ID', (t) => t.id, (t) => h('code', t.id)),
      column('Kind', (t) => KINDS[t.kind]),
      remarks((t) => t.current && 'This is the session that you are using.'),
      isTeam() && column('User', (t) => t.user.name, (t) => clipped(t.user.name)),
      column('Created', (t) => t.created, (t) => when(t.created)),
      column('Last used', (t) => t.used, (t) => when(t.used)),
      column('Expires', (t) => t.expires, (t) => (t.expires ? when(t.expires) : t.ends_with_job ? 'With its job' : 'Never')),
      actions((t) => confirmed('Revoke', {
        question: `Revoke ${t.user.name}’s ${KINDS[t.kind].toLowerCase()} ${t.label ? `“${t.label}” (${t.id})` : t.id}?`,
        effect: `${t.current ? 'This is the session that you are using, so you will be signed out' : `Whatever uses it can no longer act as ${t.user.name}`}. `
          + `The tokens and sessions that came from it end too.`,
        work: () => call('tokens/revoke', { id: t.id }), done: `${t.id} is revoked.`,
      })),
    ], filtered(tokens, (t) => [t.label, t.id, t.user.name, KINDS[t.kind]]), (t) => t.id)),
  ],
});

const addUser = () => form('Add a user', [
  field('Name or email address', h('input', { name: 'name', required: true, autocomplete: 'off' })),
  field('Role', select('role', ROLES, 'user')),
  field('Kind', select('kind', [['person', 'Person'], ['service', 'Service account']])),
], 'Add', ({ name, role, kind }) => call('users/add', { name, role, service: kind === 'service' }));

const userActions = ({ id, name, role, disabled }) => id !== me.id && [
  !disabled && h('button', { onclick: () => newToken(name) }, 'New token'),
  h('button', { onclick: () => form(`Change the role of ${name}`, field('Role', select('role', ROLES, role)), 'Save', (values) => call('users/set', { name, ...values })) }, 'Change role'),
  confirmed(disabled ? 'Enable' : 'Disable', {
    question: disabled ? `Let ${name} back in?` : `Shut ${name} out?`,
    effect: disabled ? 'They can sign in again, with a new token.'
      : 'Their tokens and cluster keys are revoked, as are the tokens that they made for others. Their clusters run on.',
    safe: disabled, work: () => call('users/set', { name, disabled: !disabled }), done: `${name} is ${disabled ? 'enabled' : 'disabled'}.`,
  }),
];

export const usersPage = () => ({
  load: () => list('users/list'),
  view: (users) => [
    heading('Users', filterBox(), h('button.primary', { onclick: addUser }, 'Add a user')),
    card(null, table('users', [
      column('Name', (u) => u.name, (u) => h('span.name', { title: u.name }, u.name)),
      column('Status', (u) => String(u.disabled), (u) => status(u.disabled ? 'DISABLED' : 'ACTIVE')),
      column('Role', (u) => sentence(u.role)),
      column('Kind', (u) => (u.service ? 'Service account' : 'Person')),
      column('Added', (u) => u.created, (u) => when(u.created)),
      actions(userActions),
    ], filtered(users, (u) => [u.name, u.role]), (u) => u.id)),
  ],
});

export const auditPage = () => ({
  load: () => list('audit/list', { limit: 500 }),
  view: (entries) => [
    heading('Audit trail', filterBox()),
    card(null, table('audit', [
      column('Time', (e) => Date.parse(e.time), (e) => moment(e.time)),
      column('User', (e) => e.user_name, (e) => clipped(e.user_name)),
      column('Action', (e) => e.action, (e) => h('code', e.action)),
      column('On', (e) => e.targets, (e) => wrapped(e.targets)),
      column('Outcome', (e) => e.outcome, (e) => status(e.outcome.toUpperCase())),
      column('From', (e) => e.address),
      remarks((e) => e.detail),
    ], filtered(entries, (e) => [e.user_name, e.action, e.targets, e.outcome]), (e) => [e.time, e.action, e.outcome, e.targets].join())),
    h('p.dim', 'These are the latest entries. “aloft api audit” goes further back.'),
  ],
});
