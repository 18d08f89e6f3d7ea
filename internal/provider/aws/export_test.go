package aws

// Needs returns the actions of each statement that the documented policy must have, by its Sid, and then its resources.
func Needs() map[string][2][]string {
	all := map[string][2][]string{}
	for _, n := range needs() {
		all[n.sid] = [2][]string{n.actions, n.resources}
	}
	return all
}
