package proctree

import "slices"

// Census lists the same trees again and again. A large machine has thousands of other processes, so it looks at each of those only once.
type Census struct {
	roots     []Process
	outsiders map[int]bool
}

// Take returns each root with its descendants. The roots must adopt their orphans.
func (c *Census) Take(roots ...Process) [][]Info {
	if !slices.Equal(c.roots, roots) {
		c.roots, c.outsiders = slices.Clone(roots), nil
	}
	outsiders, children := make(map[int]bool, len(c.outsiders)), map[int][]Info{}
	for _, pid := range pids() {
		outsiders[pid] = true
		if c.outsiders[pid] {
			continue
		} else if info, ok := inspect(pid); ok {
			children[info.Parent] = append(children[info.Parent], info)
		}
	}
	trees := make([][]Info, len(roots))
	for i, root := range roots {
		trees[i] = Describe(root)
		for next := 0; next < len(trees[i]); next++ {
			pid := trees[i][next].PID
			trees[i] = append(trees[i], children[pid]...)
			delete(outsiders, pid)
			delete(children, pid)
		}
	}
	// A process whose parent ended during the count may yet be one of theirs.
	for parent, orphans := range children {
		if parent > 0 && !outsiders[parent] {
			for _, orphan := range orphans {
				delete(outsiders, orphan.PID)
			}
		}
	}
	c.outsiders = outsiders
	return trees
}
