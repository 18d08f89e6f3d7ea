package peerssh

import "strings"

const (
	// takesValue lists the options of OpenSSH's ssh that are followed by a value.
	takesValue = "BbcDEeFIiJLlmOoPpQRSWw"
	// cannotHonour lists those that would change what a session does. The others
	// choose keys, users and ciphers, which mean nothing between a cluster's nodes.
	cannotHonour = "DfGJLNORWw"
)

// call is an ssh command line.
type call struct {
	host, port string
	command    []string
	subsystem  bool
	noInput    bool
	// terminals counts -t, and is negative after -T.
	terminals int
	refused   string
}

// parse reads options before and after the host, as ssh does.
func parse(args []string) call {
	c := call{port: "22"}
	for optionsEnded := false; len(args) > 0; {
		arg := args[0]
		switch {
		case arg == "--" && !optionsEnded:
			optionsEnded, args = true, args[1:]
		case strings.HasPrefix(arg, "-") && !optionsEnded:
			args = c.readOptions(arg[1:], args[1:])
		case c.host == "":
			c.host, args = strings.Trim(arg[strings.LastIndexByte(arg, '@')+1:], "[]"), args[1:]
		default:
			c.command = args
			return c
		}
	}
	return c
}

// readOptions reads a bundle of letters, and returns the arguments that it did not use.
func (c *call) readOptions(letters string, rest []string) []string {
	for i, letter := range letters {
		if strings.ContainsRune(cannotHonour, letter) {
			c.refused = string(letter)
		}
		switch letter {
		case 'n':
			c.noInput = true
		case 's':
			c.subsystem = true
		case 't':
			c.terminals = max(c.terminals, 0) + 1
		case 'T':
			c.terminals = -1
		}
		if !strings.ContainsRune(takesValue, letter) {
			continue
		}
		value := letters[i+1:]
		if value == "" && len(rest) > 0 {
			value, rest = rest[0], rest[1:]
		}
		setting := strings.Fields(strings.Replace(value, "=", " ", 1))
		if letter == 'p' {
			c.port = value
		} else if letter == 'o' && len(setting) == 2 && strings.EqualFold(setting[0], "port") {
			c.port = setting[1]
		}
		break
	}
	return rest
}
