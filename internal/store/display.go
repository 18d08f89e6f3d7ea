package store

import (
	"slices"
	"strings"
)

// Tasks and command lines are kept only to be shown. They hold their owner's envs, so they are sealed.
// A record must be usable without them, as when its cluster is removed, so one that cannot be sealed or opened is empty.

// sealedMark tells sealed text from the plain text of the first format.
const sealedMark = "sealed:"

func (s *Store) sealForDisplay(purpose, text string) string {
	if text == "" {
		return ""
	}
	sealed, err := s.SealText("shown/"+purpose, []byte(text))
	if err != nil {
		return ""
	}
	return sealedMark + sealed
}

func (s *Store) unsealForDisplay(purpose, stored string) string {
	sealed, isSealed := strings.CutPrefix(stored, sealedMark)
	if !isSealed {
		return stored
	}
	text, _ := s.UnsealText("shown/"+purpose, sealed)
	return string(text)
}

// jobRecord encodes a job with its tasks and its values sealed.
func (s *Store) jobRecord(j ManagedJob) string {
	j.Tasks = slices.Clone(j.Tasks)
	for i := range j.Tasks {
		j.Tasks[i].YAML = s.sealForDisplay(j.Submission, j.Tasks[i].YAML)
	}
	j.Values = slices.Clone(j.Values)
	for i := range j.Values {
		j.Values[i].Value = s.sealForDisplay(j.Submission, j.Values[i].Value)
	}
	return toJSON(j)
}
