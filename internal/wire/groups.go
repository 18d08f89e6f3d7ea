package wire

import "time"

// WatchPrimaries gives the head of a group's auxiliary task the addresses of the primary tasks. If none of them
// has answered for OrphanedAfter, and nothing holds the head, it stops its job as it would for a lost node.
const WatchPrimaries Method[[]string, None] = "group.primaries"

// OrphanedAfter is how long work that never ends by itself goes on without anyone to use it.
const OrphanedAfter = time.Hour
