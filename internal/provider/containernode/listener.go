package containernode

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"strings"
)

// No shell can listen on a port, and an image need have nothing else that can. So the start command writes out a program
// of a few hundred bytes for x86-64 Linux. It waits for one connection, and then runs its three arguments as a command
// whose standard input and output are that connection.

const (
	loadAddress = 0x400000
	headersSize = 64 + 56
	// idleSeconds ends a connection that sends nothing, such as a port scanner's, since only one is served at a time.
	idleSeconds = 15
)

// The kernel's numbers on x86-64, which are not those of every machine that aloft runs on.
const (
	sysClose, sysDup2, sysSocket, sysAccept, sysBind, sysListen, sysSetsockopt, sysExecve, sysExit = 3, 33, 41, 43, 49, 50, 54, 59, 60

	afInet, sockStream, solSocket, soReuseAddr, soRcvTimeo = 2, 1, 1, 2, 20
)

// program is the data and code that follow the headers.
type program struct {
	text []byte
	// onFailure is where a system call that fails jumps to.
	onFailure uint32
}

func (p *program) here() uint32 { return loadAddress + headersSize + uint32(len(p.text)) }

func (p *program) add(bytes ...byte) { p.text = append(p.text, bytes...) }

func (p *program) addNumber(n uint32) { p.text = binary.LittleEndian.AppendUint32(p.text, n) }

// data adds sixteen bytes that begin with the given ones, and returns their address.
func (p *program) data(first ...byte) uint32 {
	address := p.here()
	p.add(append(first, make([]byte, 16-len(first))...)...)
	return address
}

// call adds a system call. A register for which there is no argument keeps its value.
func (p *program) call(number uint32, args ...uint32) {
	moveInto := [][]byte{{0xb8}, {0xbf}, {0xbe}, {0xba}, {0x41, 0xba}, {0x41, 0xb8}} // eax, edi, esi, edx, r10d, r8d
	for i, value := range append([]uint32{number}, args...) {
		p.add(moveInto[i]...)
		p.addNumber(value)
	}
	p.add(0x0f, 0x05) // syscall
	p.add(0x85, 0xc0) // test eax, eax
	p.add(0x0f, 0x88) // js, counted from the end of the instruction
	p.addNumber(p.onFailure - (p.here() + 4))
}

// listener returns the executable.
func listener(port uint16) []byte {
	const stdin, stdout = 0, 1
	var p program
	address, yes, idle := p.data(afInet, 0, byte(port>>8), byte(port)), p.data(1), p.data(idleSeconds)
	p.onFailure = p.here()
	p.call(sysExit, 1)

	// A new descriptor gets the lowest number that is free.
	entry := p.here()
	p.call(sysClose, stdin)
	p.call(sysSocket, afInet, sockStream, 0)
	p.call(sysSetsockopt, stdin, solSocket, soReuseAddr, yes, 4)
	p.call(sysBind, stdin, address, 16)
	p.call(sysListen, stdin, 1)
	p.call(sysClose, stdout)
	p.call(sysAccept, stdin, 0, 0)
	p.call(sysSetsockopt, stdout, solSocket, soRcvTimeo, idle, 16)
	p.call(sysDup2, stdout, stdin)
	// The stack holds the count, the program's name, its three arguments, a null and the environment.
	p.add(0x48, 0x8b, 0x7c, 0x24, 16) // mov rdi, [rsp+16]
	p.add(0x48, 0x8d, 0x74, 0x24, 16) // lea rsi, [rsp+16]
	p.add(0x48, 0x8d, 0x54, 0x24, 48) // lea rdx, [rsp+48]
	p.call(sysExecve)

	size := uint64(p.here() - loadAddress)
	headers, _ := binary.Append(nil, binary.LittleEndian, struct { // their size is fixed
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
			Entry: uint64(entry), Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: loadAddress, Filesz: size, Memsz: size, Align: 4096},
	})
	return append(headers, p.text...)
}

// forPrintf writes bytes as a format that every shell's printf turns back into them.
func forPrintf(data []byte) string {
	var format strings.Builder
	for _, b := range data {
		fmt.Fprintf(&format, `\%o`, b)
	}
	return format.String()
}
