package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"text/tabwriter"
)

// Row is one line of a suite's table.
type Row struct {
	Measure    string
	Figure     float64
	Unit       Unit
	Peer       string // what the figure is set beside; "" for nothing
	PeerFigure float64
	Target     Target // the zero value sets none
}

// Unit formats a figure.
type Unit func(float64) string

// Seconds formats a time.
func Seconds(s float64) string {
	switch size := math.Abs(s); {
	case size < 1e-3:
		return digits(s*1e6) + " µs"
	case size < 1:
		return digits(s*1e3) + " ms"
	}
	return digits(s) + " s"
}

// Bytes formats a size.
func Bytes(n float64) string { return digits(n/1e6) + " MB" }

// BytesPerSecond formats a throughput.
func BytesPerSecond(n float64) string { return Bytes(n) + "/s" }

// PerSecond formats a rate.
func PerSecond(n float64) string { return digits(n) + "/s" }

// Cores formats processor use, where 1 is one whole core.
func Cores(n float64) string { return digits(100*n) + "% of a core" }

// Count formats a plain number.
func Count(n float64) string { return digits(n) }

// digits keeps three significant digits, and all of a whole part.
func digits(n float64) string {
	if math.Abs(n) >= 100 {
		return strconv.FormatFloat(n, 'f', 0, 64)
	}
	return strconv.FormatFloat(n, 'g', 3, 64)
}

// Target is a bound on a row's figure, or on its ratio to the peer's.
type Target struct {
	bound          float64
	floor, ofRatio bool
}

// AtMost bounds the figure itself from above.
func AtMost(figure float64) Target { return Target{bound: figure} }

// AtMostTimes bounds the ratio of the figure to the peer's from above.
func AtMostTimes(ratio float64) Target { return Target{bound: ratio, ofRatio: true} }

// AtLeastTimes bounds the ratio of the figure to the peer's from below.
func AtLeastTimes(ratio float64) Target { return Target{bound: ratio, floor: true, ofRatio: true} }

func times(ratio float64) string { return digits(ratio) + "x" }

// judge returns the row's target and whether it is met, as text.
func (r Row) judge() (target, verdict string) {
	if r.Target == (Target{}) {
		return "", ""
	}
	value, unit := r.Figure, r.Unit
	if r.Target.ofRatio {
		value, unit = r.Figure/r.PeerFigure, times
	}
	target, met := "≤ "+unit(r.Target.bound), value <= r.Target.bound
	if r.Target.floor {
		target, met = "≥ "+unit(r.Target.bound), value >= r.Target.bound
	}
	if met {
		return target, "met"
	}
	return target, "MISSED"
}

// printTable writes the rows as an aligned Markdown table.
func printTable(out io.Writer, rows []Row) {
	if len(rows) == 0 {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	defer table.Flush()
	line := func(cells ...string) {
		for _, cell := range cells {
			fmt.Fprintf(table, "| %s\t", cell)
		}
		fmt.Fprintln(table, "|")
	}
	line("Measure", "deadbolt", "Peer", "Its figure", "Ratio", "Target", "Result")
	line("---", "---", "---", "---", "---", "---", "---")
	for _, row := range rows {
		var peerFigure, ratio string
		if row.Peer != "" {
			peerFigure, ratio = row.Unit(row.PeerFigure), times(row.Figure/row.PeerFigure)
		}
		target, verdict := row.judge()
		line(row.Measure, row.Unit(row.Figure), row.Peer, peerFigure, ratio, target, verdict)
	}
}
