package ignore

import "slices"

// skyMatch is what .skyignore files say of one path.
type skyMatch struct {
	// ignoredBy numbers the rule that ignores the path or a folder above it, from 1 for the weakest. It is 0 if none does.
	ignoredBy int
	// searched means that a later ! rule names something inside this folder.
	searched bool
}

// matchSky lets the last rule that matches decide, as git does. Unlike in git, a ! rule that
// spells out a path also brings it back from a folder that an earlier rule ignores.
func (s *Scope) matchSky(name string, isFolder bool) (match skyMatch) {
	path, number := s.folder[len(s.top):]+name, 0
	for _, file := range s.files {
		number += len(file.rules)
	}
	for _, file := range slices.Backward(s.files) {
		start := len(file.folder) - len(s.top)
		for i := len(file.rules) - 1; i >= 0 && number > s.ignoredBy; i, number = i-1, number-1 {
			switch r := &file.rules[i]; {
			case r.negated && s.ignoredBy > 0 && len(r.parents) == 0:
			case !r.matches(path, start, isFolder):
				_, leadsThere := r.parents.Match(path, start, isFolder)
				match.searched = match.searched || leadsThere && isFolder
			case r.negated:
				return skyMatch{}
			default:
				match.ignoredBy = number
				return match
			}
		}
	}
	match.ignoredBy = s.ignoredBy
	return match
}
