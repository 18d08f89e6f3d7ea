package catalog

import (
	"context"
	"strings"

	"github.com/aloft-run/aloft/internal/task"
)

// Rules is how to read one cloud's list. Only Cloud is required.
type Rules struct {
	// Cloud is the list's folder.
	Cloud string
	// Correct mends a type that the list gets wrong or leaves incomplete, or returns false to drop it.
	Correct func(*Type) bool
	// Region renames a region of the list, or returns "" to drop its rows.
	Region func(listed string) string
	// Unpriced reports whether a price is a placeholder for an unknown one.
	Unpriced func(t Type, price float64) bool
	// TwoRates reports whether the published list has, in some places, a discounted rate for an attached accelerator
	// in the column of its on-demand price.
	TwoRates func(task.Accelerator) bool
	// General reports whether a type may be picked for a task that names neither it nor an accelerator.
	General func(instanceType string) bool
	// SpotOnly reports whether a type is not sold at the on-demand price that the list has for it.
	SpotOnly func(instanceType string) bool
	// ByNameOnly reports whether a type is picked only for a task that names it, whatever its accelerator.
	ByNameOnly func(instanceType string) bool
	// Default gives the least size to pick with an accelerator, or with none, when the task states no size.
	Default func(task.Accelerator) Size
	// Attachment is set if accelerators are priced in rows of their own.
	Attachment *Attachment
	// CurrentList asks the cloud for all that it sells, which then replaces the published list.
	CurrentList func(context.Context) ([]Row, error)
	// CurrentPrice asks the cloud what a machine costs now. It is called for many at once, and 0 keeps the listed price.
	CurrentPrice func(context.Context, Machine) (float64, error)
}

// Size is a lower bound on a machine. A zero field bounds nothing.
type Size struct {
	CPUs, MemoryGB, MemoryPerCPU float64
}

// Attachment is how accelerators with no instance type are joined to hosts.
// Such a machine costs the sum of the two rows, and needs both in its zone.
type Attachment struct {
	// BuiltIn returns the accelerator that a host is never sold without, if any.
	BuiltIn func(instanceType string) task.Accelerator
	// FreeHost reports whether the price of that accelerator covers the host too.
	FreeHost func(instanceType string) bool
	// Accepts reports whether any other host can be given an accelerator.
	Accepts func(host Type, a task.Accelerator) bool
	// OwnHost returns the host of an accelerator that comes with one at no extra cost.
	OwnHost func(task.Accelerator) (Type, bool)
}

// Families makes a Rules.General of the types whose names begin with one of the prefixes.
func Families(prefixes ...string) func(string) bool {
	return func(instanceType string) bool {
		for _, prefix := range prefixes {
			if strings.HasPrefix(instanceType, prefix) {
				return true
			}
		}
		return false
	}
}

// WithoutAccelerator makes a Rules.Default that bounds only machines for which no accelerator is asked.
func WithoutAccelerator(size Size) func(task.Accelerator) Size {
	return func(a task.Accelerator) Size {
		if a.Count > 0 {
			return Size{}
		}
		return size
	}
}
