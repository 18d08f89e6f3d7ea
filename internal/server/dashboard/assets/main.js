// The list of pages, and the start of everything.
import { listenForKeys } from './core/keys.js';
import { start } from './core/screen.js';
import { isAdmin, isTeam } from './core/session.js';
import { auditPage, tokensPage, usersPage } from './pages/access.js';
import { clusterPage } from './pages/cluster.js';
import { clustersPage } from './pages/clusters.js';
import { costsPage } from './pages/costs.js';
import { gpusPage } from './pages/gpus.js';
import { jobPage } from './pages/job.js';
import { jobsPage } from './pages/jobs.js';
import { overviewPage } from './pages/overview.js';
import { poolPage, servicePage } from './pages/service.js';
import { poolsPage, servicesPage } from './pages/services.js';
import { volumesPage } from './pages/volumes.js';
import { frame } from './parts/frame.js';

// A section has a page at /PATH, and perhaps one for each item at /PATH/NAME. G and then its key go there.
const sections = [
  { path: '', title: 'Overview', key: 'o', page: overviewPage },
  { path: 'clusters', title: 'Clusters', key: 'c', group: 'Work', page: clustersPage, item: clusterPage },
  { path: 'jobs', title: 'Managed jobs', key: 'j', page: jobsPage, item: jobPage },
  { path: 'pools', title: 'Pools', key: 'p', page: poolsPage, item: poolPage },
  { path: 'services', title: 'Services', key: 's', page: servicesPage, item: servicePage },
  { path: 'gpus', title: 'GPUs', key: 'g', group: 'Resources', page: gpusPage },
  { path: 'volumes', title: 'Volumes', key: 'v', page: volumesPage },
  { path: 'costs', title: 'Costs', key: 'm', page: costsPage },
  { path: 'tokens', title: 'Tokens', key: 't', group: 'Access', page: tokensPage },
  { path: 'users', title: 'Users', key: 'u', page: usersPage, hidden: () => !isTeam() || !isAdmin() },
  { path: 'audit', title: 'Audit trail', key: 'a', page: auditPage, hidden: () => !isAdmin() },
];

listenForKeys(sections);
start(sections, frame);
