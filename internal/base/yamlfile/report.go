package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

// maxProblems is more than anyone fixes in one go.
const maxProblems = 20

// Pos is a place in a file. With no Line, Source may be a flag such as --cpus.
type Pos struct {
	Source       string
	Line, Column int
}

func (p Pos) String() string {
	if p.Line == 0 {
		return p.Source
	}
	return fmt.Sprintf("%s:%d:%d", p.Source, p.Line, p.Column)
}

// IsFlag reports whether the value came from the command line.
func (p Pos) IsFlag() bool { return p.Line == 0 && strings.HasPrefix(p.Source, "-") }

// Problem is something to say about one place.
type Problem struct {
	Pos     Pos
	Message string
}

func (p Problem) String() string { return p.Pos.String() + ": " + p.Message }

// Problems is the error of input that has one or more faults.
type Problems []Problem

func (ps Problems) Error() string {
	if len(ps) == 1 {
		return ps[0].String()
	}
	var text strings.Builder
	if len(ps) == maxProblems {
		text.WriteString("at least ")
	}
	fmt.Fprintf(&text, "%d problems:", len(ps))
	for _, p := range ps {
		text.WriteString("\n  " + p.String())
	}
	return text.String()
}

// ErrorCode implements errcode.Coder.
func (Problems) ErrorCode() errcode.Code { return errcode.Invalid }

// Report collects what is wrong with input, so that reading can go on past a fault.
type Report struct {
	errors, warnings Problems
}

// Errorf records a fault.
func (r *Report) Errorf(at Pos, format string, args ...any) { r.errors.add(at, format, args) }

// Warnf records something that does not stop the input from being used.
func (r *Report) Warnf(at Pos, format string, args ...any) { r.warnings.add(at, format, args) }

// Err returns the faults as Problems, in file order, or nil.
func (r *Report) Err() error {
	if len(r.errors) == 0 {
		return nil
	}
	return r.errors.sorted()
}

// Warnings returns the warnings in file order.
func (r *Report) Warnings() Problems { return r.warnings.sorted() }

func (r *Report) full() bool { return len(r.errors) == maxProblems }

func (ps *Problems) add(at Pos, format string, args []any) {
	if len(*ps) == maxProblems {
		return
	}
	if p := (Problem{at, fmt.Sprintf(format, args...)}); !slices.Contains(*ps, p) {
		*ps = append(*ps, p)
	}
}

func (ps Problems) sorted() Problems {
	return slices.SortedStableFunc(slices.Values(ps), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Pos.Source, b.Pos.Source), a.Pos.Line-b.Pos.Line, a.Pos.Column-b.Pos.Column)
	})
}
