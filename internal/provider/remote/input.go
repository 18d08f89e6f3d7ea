package remote

// SaveInput defines the shell function `save_input FILE SIZE`, which writes a script's input to a file, and fails unless all of it came.
// To a script, a lost connection looks like the end of its input.
const SaveInput = `save_input() {
  cat >"$1" || return
  [ $(wc -c <"$1") -eq "$2" ] || { echo "the script's input was cut short" >&2; return 1; }
}
`
