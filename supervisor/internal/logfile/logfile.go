// Package logfile keeps a detached run's output in a folder of numbered
// segments, dropping the oldest as new ones fill.
package logfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A log holds at most Segments files of SegmentSize bytes.
const (
	SegmentSize = 16 << 20
	Segments    = 4
)

func segmentPath(dir string, n int) string { return filepath.Join(dir, fmt.Sprintf("%06d.log", n)) }

// segments lists the numbers of the segments in dir, in order.
func segments(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	var numbers []int
	for _, entry := range entries {
		n, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".log"))
		if err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// A Log copies what is written to Input into its folder. It never makes a
// writer wait for a full disk: what cannot be stored is dropped and counted.
type Log struct {
	// Input is the write end of a pipe, for the command.
	Input *os.File

	output  *os.File
	drained chan struct{}

	// Owned by pump until drained is closed.
	dir        string
	file       *os.File
	number     int
	size       int
	dropped    int64
	unreported int64
}

// Open appends to the log in dir, making it if need be.
func Open(dir string) (*Log, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	numbers, err := segments(dir)
	if err != nil {
		return nil, err
	}
	l := &Log{dir: dir, drained: make(chan struct{})}
	if err := l.open(slices.Max(append(numbers, 1))); err != nil {
		return nil, err
	}
	l.output, l.Input, err = os.Pipe()
	if err != nil {
		l.file.Close()
		return nil, err
	}
	go l.pump()
	return l, nil
}

// Close stores what has been written, and returns how many bytes were dropped.
func (l *Log) Close() (dropped int64) {
	l.Input.Close()
	select {
	case <-l.drained:
	case <-time.After(2 * time.Second): // a survivor holds the pipe open
	}
	l.output.Close()
	<-l.drained
	l.file.Close()
	return l.dropped
}

func (l *Log) pump() {
	defer close(l.drained)
	const pipeSize, grownSize = 64 << 10, 1 << 20
	buf := make([]byte, pipeSize)
	for {
		n, err := l.output.Read(buf)
		l.store(buf[:n])
		switch {
		case err != nil:
			return
		case n > pipeSize/2 && len(buf) == pipeSize:
			// Large pipes are rationed per user, so only busy logs take one.
			growPipe(l.output, grownSize)
			buf = make([]byte, grownSize/4)
		case n < pipeSize/2:
			time.Sleep(100 * time.Microsecond) // waking for every line would slow the writer
		}
	}
}

func (l *Log) store(data []byte) {
	if l.unreported > 0 && len(data) > 0 {
		if l.write(fmt.Appendf(nil, "\ndeadbolt: %d bytes of output were lost here: the log could not be written\n", l.unreported)) == 0 {
			l.unreported = 0
		}
	}
	lost := int64(l.write(data))
	l.dropped += lost
	l.unreported += lost
}

// write returns how many bytes of data it could not write.
func (l *Log) write(data []byte) (lost int) {
	for len(data) > 0 {
		if l.size >= SegmentSize && l.rotate() != nil {
			break
		}
		n, err := l.file.Write(data[:min(len(data), SegmentSize-l.size)])
		l.size += n
		data = data[n:]
		if err != nil {
			break
		}
	}
	return len(data)
}

func (l *Log) rotate() error {
	if err := os.Remove(segmentPath(l.dir, l.number+1-Segments)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return l.open(l.number + 1)
}

func (l *Log) open(number int) error {
	file, err := os.OpenFile(segmentPath(l.dir, number), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return err
	}
	l.file.Close()
	l.file, l.number, l.size = file, number, int(info.Size())
	return nil
}
