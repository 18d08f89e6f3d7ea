package driver

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// Xid is an error that NVIDIA's driver has written to the kernel's log.
type Xid struct {
	Code int
	// bus is the GPU's PCI address, with a short domain and no function.
	bus string
}

// IsOf reports whether the error is about the GPU with a Reading.BusID.
func (x Xid) IsOf(busID string) bool { return strings.Contains(strings.ToLower(busID), x.bus+".") }

// MarksBadNode reports whether NVIDIA's catalogue asks for a reset, a reboot or a diagnosis after it.
func (x Xid) MarksBadNode() bool {
	switch x.Code {
	case 46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 155, 156, 158:
		return true
	}
	return x.Code >= 143 && x.Code <= 151
}

// IsProgramsOwn reports whether it is what a bad address or instruction in a kernel brings about.
func (x Xid) IsProgramsOwn() bool { return x.Code == 13 || x.Code == 31 || x.Code == 43 }

func (x Xid) String() string {
	text := "Xid " + strconv.Itoa(x.Code)
	switch x.Code {
	case 13:
		return text + " (an exception in a kernel)"
	case 31:
		return text + " (a bad memory address)"
	case 43:
		return text + " (a kernel was stopped)"
	case 48, 95, 140:
		return text + " (an uncorrectable memory error)"
	case 74:
		return text + " (an NVLink error)"
	case 79:
		return text + " (it has fallen off the bus)"
	case 119, 120:
		return text + " (its firmware does not answer)"
	}
	return text
}

// Only the kernel's own records have a priority of one digit. A program that writes to the log gets a higher one.
const xidRecord = `^[0-7],[^;]*;NVRM: Xid \(PCI:([0-9a-fA-F:]+)[^)]*\): (\d+)`

// Xids returns those in the kernel's log from a position on, and the position of the log's end.
// That is 0 if the log may not be read, as in most pods.
func (s System) Xids(from int64) (found []Xid, end int64) {
	// Package os would wait for the next record.
	log, err := syscall.Open(s.Root+"/dev/kmsg", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0
	}
	defer syscall.Close(log)
	const mostReads = 1 << 20 // a kernel may write faster than this reads
	buffer, pattern := make([]byte, 16<<10), regexp.MustCompile(xidRecord)
	for range mostReads {
		n, err := syscall.Read(log, buffer)
		if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.EINTR) { // the first means that records were overwritten
			continue
		} else if n <= 0 {
			break
		}
		for record := range strings.Lines(string(buffer[:n])) {
			_, rest, _ := strings.Cut(record, ",")
			digits, _, _ := strings.Cut(rest, ",")
			position, err := strconv.ParseInt(digits, 10, 64)
			if err != nil {
				continue
			}
			end = max(end, position+1)
			if position < from {
				continue
			}
			if match := pattern.FindStringSubmatch(record); match != nil {
				code, _ := strconv.Atoi(match[2])
				found = append(found, Xid{code, strings.ToLower(match[1])})
			}
		}
	}
	return found, end
}
