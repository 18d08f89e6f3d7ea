package wire

import (
	"path"
	"strings"
)

// SendArtifacts streams, as a tar archive, the files on a node that some patterns name.
const SendArtifacts Method[ArtifactsRequest, ArtifactsResult] = "files.artifacts"

// ArtifactsRequest is the request of SendArtifacts.
type ArtifactsRequest struct {
	// Patterns are absolute, start with ~/, or are relative to the job's workdir.
	Patterns []string `json:"patterns"`
	// Workdir is that of the JobSpec.
	Workdir string `json:"workdir,omitempty"`
	// The node sends as many files as fit within these limits, and prefers small ones.
	MaxBytes   int64 `json:"max_bytes"`
	MaxEntries int   `json:"max_entries"`
	// LargeFile is the size from which files come last, smallest first. The others come in the order of their paths.
	LargeFile int64 `json:"large_file"`
}

// ArtifactsResult says what SendArtifacts did not send.
type ArtifactsResult struct {
	// Unmatched are the patterns that name nothing.
	Unmatched  []string `json:"unmatched,omitempty"`
	TooLarge   FileSet  `json:"too_large,omitzero"`
	TooMany    FileSet  `json:"too_many,omitzero"`
	Unreadable FileSet  `json:"unreadable,omitzero"`
}

// FileSet counts files, and names the first few.
type FileSet struct {
	Count int      `json:"count"`
	Bytes int64    `json:"bytes"`
	Names []string `json:"names"`
}

// Add counts a file.
func (s *FileSet) Add(name string, size int64) {
	const named = 5
	s.Count, s.Bytes = s.Count+1, s.Bytes+size
	if len(s.Names) < named {
		s.Names = append(s.Names, name)
	}
}

// ArtifactBase is a folder that the paths of artifacts start from.
type ArtifactBase int

// The bases.
const (
	InWorkdir ArtifactBase = iota
	InHome
	InRoot
)

// SplitArtifactPath returns the folder that a path or a pattern starts from, and the rest of it, cleaned.
func SplitArtifactPath(written string) (ArtifactBase, string) {
	for _, home := range []string{"~/", "$HOME/", "${HOME}/"} {
		if rest, ok := strings.CutPrefix(written+"/", home); ok {
			if inWorkdir, ok := strings.CutPrefix(path.Clean(rest)+"/", "sky_workdir/"); ok {
				return InWorkdir, path.Clean(inWorkdir)
			}
			return InHome, path.Clean("./" + rest)
		}
	}
	if path.IsAbs(written) {
		return InRoot, path.Clean("." + written)
	}
	return InWorkdir, path.Clean(written)
}

// Name returns what a path below the base is called among a job's artifacts.
func (b ArtifactBase) Name(rest string) string {
	if b == InHome {
		return path.Join("home", rest)
	}
	return rest
}
