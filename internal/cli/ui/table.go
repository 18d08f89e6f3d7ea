package ui

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// Table is rows under a header, drawn without borders and aligned left.
type Table struct {
	rows  [][]Cell
	spare []string
}

// Spare names the columns to leave out, in order, for as long as the table is wider than a terminal. Empty ones go first.
func (t *Table) Spare(headers ...string) { t.spare = headers }

// fit removes spare columns until the rest fit, and returns their widths.
func (t *Table) fit(widths []int, room int) []int {
	empty := slices.DeleteFunc(slices.Clone(t.spare), t.hasValues)
	for _, header := range append(empty, t.spare...) {
		total := 2 * (len(widths) - 1)
		for _, width := range widths {
			total += width
		}
		i := t.column(header)
		if total <= room || i < 0 {
			continue
		}
		widths = slices.Delete(widths, i, i+1)
		for r := range t.rows {
			t.rows[r] = slices.Delete(t.rows[r], i, i+1)
		}
	}
	return widths
}

func (t *Table) column(header string) int {
	return slices.IndexFunc(t.rows[0], func(cell Cell) bool { return cell.Text == header })
}

func (t *Table) hasValues(header string) bool {
	i := t.column(header)
	return i >= 0 && slices.ContainsFunc(t.rows[1:], func(row []Cell) bool { return row[i].Text != "-" })
}

// Cell is one value of a table.
type Cell struct {
	Text  string
	Style Style
	// Hidden leaves the cell, and so its column, out.
	Hidden bool
}

// Text is a plain cell.
func Text(text string) Cell { return Cell{Text: text} }

// If is a plain cell that is there only if shown is true.
func If(shown bool, text string) Cell { return Cell{Text: text, Hidden: !shown} }

// NewTable starts a table with its header.
func NewTable(header ...Cell) *Table {
	for i := range header {
		header[i].Style = Bold
	}
	t := &Table{}
	t.Add(header...)
	return t
}

// Texts makes a plain cell of each text.
func Texts(texts ...string) []Cell {
	cells := make([]Cell, len(texts))
	for i, text := range texts {
		cells[i].Text = text
	}
	return cells
}

// Add appends a row. An empty cell shows as a dash.
func (t *Table) Add(cells ...Cell) {
	row := cells[:0]
	for _, cell := range cells {
		if cell.Hidden {
			continue
		}
		if cell.Text = strings.ReplaceAll(Printable(cell.Text), "\n", " "); cell.Text == "" {
			cell.Text = "-"
		}
		row = append(row, cell)
	}
	t.rows = append(t.rows, row)
}

// Table draws a table. One that is too wide for a terminal, even without its spare columns, is drawn in parts.
func (s *Stream) Table(t *Table) {
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell.Text))
		}
	}
	room := math.MaxInt
	if s.terminal != nil {
		room = s.width()
		widths = t.fit(widths, room)
	}
	var out strings.Builder
	for n, band := range bands(widths, room) {
		if n > 0 {
			out.WriteByte('\n')
		}
		for _, row := range t.rows {
			for _, i := range band {
				out.WriteString(s.Styled(row[i].Style, row[i].Text))
				if i != band[len(band)-1] {
					out.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(row[i].Text)+2))
				}
			}
			out.WriteByte('\n')
		}
	}
	s.write(out.String())
}

// bands deals the columns into tables that fit, each of which starts with the first column.
func bands(widths []int, room int) [][]int {
	all, used := [][]int{{0}}, widths[0]
	for i := 1; i < len(widths); i++ {
		if len(all[len(all)-1]) > 1 && used+2+widths[i] > room {
			all, used = append(all, []int{0}), widths[0]
		}
		all[len(all)-1], used = append(all[len(all)-1], i), used+2+widths[i]
	}
	return all
}

// RuledTable is Table, but a program gets a line of dashes above the header, below it, and at the end.
func (s *Stream) RuledTable(t *Table) {
	if s.terminal != nil {
		s.Table(t)
		return
	}
	var plain strings.Builder
	(&Stream{Writer: &plain}).Table(t)
	header, rows, _ := strings.Cut(plain.String(), "\n")
	rule := strings.Repeat("-", columns(header)) + "\n"
	s.write(rule + header + "\n" + rule + rows + rule)
}
