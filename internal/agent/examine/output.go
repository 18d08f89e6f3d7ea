// Package examine looks into a script that has failed or that may hang: its output, its processes and their stacks.
package examine

import (
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/wire"
)

// tailSize holds the tracebacks of eight ranks, and torchrun's summary after them.
const tailSize = 256 << 10

// Tail returns the whole lines at the end of a log.
func Tail(path string) string {
	log, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer log.Close()
	size, _ := log.Seek(0, io.SeekEnd)
	text, _ := io.ReadAll(io.NewSectionReader(log, max(0, size-tailSize), tailSize)) // a part is worth as much
	if size <= tailSize {
		return string(text)
	}
	return string(text[strings.IndexAny(string(text), "\r\n")+1:])
}

// LastLines returns the last few that are not empty. A progress bar's redrawings count as lines.
func LastLines(text string) []string {
	const most = 5
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	lines = lines[max(0, len(lines)-most):]
	for i := range lines {
		lines[i] = bounded(lines[i])
	}
	return lines
}

// bounded leaves far more than is shown, as the head can only mask a secret that it gets whole.
func bounded(text string) string { return text[:min(len(text), 8<<10)] }

// sign is what libraries print for one cause.
type sign struct {
	cause   wire.Cause
	text    string
	phrases []string
}

// signs has causes before their consequences.
func signs() []sign {
	return []sign{
		{wire.ReportedBadGPU, "the job reports an uncorrectable error in a GPU's memory", []string{
			"uncorrectable ECC error encountered", "CUDA_ERROR_ECC_UNCORRECTABLE",
		}},
		{wire.ReportedBadGPU, "the job reports an uncorrectable NVLink error", []string{
			"uncorrectable NVLink error detected", "CUDA_ERROR_NVLINK_UNCORRECTABLE",
		}},
		{wire.ReportedBadGPU, "the job reports a lost GPU", []string{"GPU has fallen off the bus", "GPU is lost"}},
		{wire.OutOfGPUMemory, "a GPU ran out of memory; use a smaller batch or a larger GPU", []string{
			"CUDA out of memory", "HIP out of memory", "CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "Cuda failure 2 'out of memory'",
			"Cuda failure 'out of memory'", "CUBLAS_STATUS_ALLOC_FAILED", "RESOURCE_EXHAUSTED: Out of memory",
		}},
		{wire.GPUMisuse, "a kernel used a bad address or failed an assertion, which is a fault of the program and not of the GPU", []string{
			"an illegal memory access was encountered", "device-side assert triggered", "CUDA error: misaligned address",
			"an illegal instruction was encountered", "CUDA_ERROR_ILLEGAL_ADDRESS",
		}},
		{wire.OutOfMemory, "the node ran out of shared memory (/dev/shm); use fewer data loader workers", []string{
			"insufficient shared memory (shm)", "out of shared memory", "unable to write to file </torch_",
		}},
		{wire.OutOfMemory, "the node ran out of memory; ask for more with `memory`", []string{
			"DefaultCPUAllocator: can't allocate memory", "\nMemoryError", ": MemoryError", "_ArrayMemoryError", "std::bad_alloc",
			"[Errno 12] Cannot allocate memory",
		}},
		{wire.DiskFull, "a disk is full; write less, or ask for more with `disk_size`", []string{
			"No space left on device", "Disk quota exceeded",
		}},
		{wire.NCCLTimeout, "an NCCL collective timed out, as when another rank is stuck or skips it", []string{
			"Watchdog caught collective operation timeout", "watchdog got stuck for",
		}},
		{wire.LostPeer, "it lost touch with another rank", []string{
			"ncclRemoteError", "Connection closed by peer", "Connection closed by remote peer",
		}},
	}
}

// sinceFailure leaves out what a Python program printed well before its first traceback. It has outlived those errors,
// as when it searches for a batch size. A launcher's traceback says nothing of when its children failed.
func sinceFailure(tail string) string {
	const traceback, linesBefore = "Traceback (most recent call last)", 20
	before, after, found := strings.Cut(tail, traceback)
	first, _, _ := strings.Cut(after, traceback)
	if !found || strings.Contains(first, "ChildFailedError") || strings.Contains(first, "ProcessExitedException") ||
		strings.Contains(first, "CalledProcessError") {
		return tail
	}
	start := len(before)
	for range linesBefore + 1 {
		start = max(0, strings.LastIndexByte(before[:start], '\n'))
	}
	return tail[start:]
}

// Likelier picks between what the driver and the output say. Kernels also fault when a peer has died, so the Xid of a bad address
// yields to a cause that comes first.
func Likelier(ofDriver, ofOutput *wire.Finding) *wire.Finding {
	later := []wire.Cause{wire.GPUMisuse, wire.NCCLTimeout, wire.LostPeer}
	if ofDriver == nil || ofDriver.Cause == wire.GPUMisuse && ofOutput != nil && !slices.Contains(later, ofOutput.Cause) {
		return ofOutput
	}
	return ofDriver
}

// Cause returns what the end of a failed script's output points to, or nil.
func Cause(tail string) *wire.Finding {
	tail = sinceFailure(tail)
	for _, s := range signs() {
		for _, phrase := range s.phrases {
			at := strings.Index(tail, phrase)
			if at < 0 {
				continue
			}
			line := tail[strings.LastIndexByte(tail[:at+1], '\n')+1 : at+1]
			if rank := regexp.MustCompile(`\[[rR]ank ?(\d{1,7})\]`).FindStringSubmatch(line); rank != nil {
				s.text += " (first said by PyTorch's rank " + rank[1] + ")"
			}
			return &wire.Finding{Cause: s.cause, Text: s.text}
		}
	}
	return nil
}
