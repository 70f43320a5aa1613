package schema

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// maxFileSize bounds the configuration and each file that it refers to.
const maxFileSize = 8 << 20

var errTooLarge = fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)

// references says what becomes of ${…} in a value.
type references int

const (
	resolve  references = iota
	leave               // it stands for a value that is not known
	verbatim            // it is text like any other
)

var (
	reference = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	envName   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// expand replaces the references in the value of key, and reports whether the
// result is known. What a reference brings in is never expanded in its turn.
func (d *decoder) expand(text, key string) (string, bool) {
	if d.references == verbatim || !strings.Contains(text, "${") {
		return text, true
	}
	known := true
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		if ref == "$${" {
			return "${"
		}
		name, closed := strings.CutSuffix(ref[len("${"):], "}")
		path, isFile := strings.CutPrefix(name, "file:")
		switch {
		case !closed || path == "" || !isFile && !envName.MatchString(name):
			d.report(key, "a reference is ${NAME} or ${file:PATH}; write $${ for a literal ${")
		case d.references == leave:
			d.unknown[key] = true
		case isFile:
			content, err := d.include(path)
			if err == nil {
				return content
			}
			d.report(key, "%v", err)
		default:
			if value, ok := os.LookupEnv(name); ok {
				return value
			}
			d.report(key, "the environment variable %s is not set", name)
		}
		known = false
		return ref
	})
	return text, known
}

// include reads each file once, so that all its uses agree during a rotation.
func (d *decoder) include(path string) (string, error) {
	path = d.absolute(path)
	if content, ok := d.included[path]; ok {
		return content, nil
	}
	content, err := readIncluded(path)
	if err == nil {
		d.included[path] = content
	}
	return content, err
}

func readIncluded(path string) (string, error) {
	data, err := readFile(path)
	if err == nil {
		data, err = toUTF8(data)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, err)
	}
	if line, ok := strings.CutSuffix(string(data), "\n"); ok {
		return strings.TrimSuffix(line, "\r"), nil
	}
	return string(data), nil
}

// readFile's errors leave the path for the caller to name.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if len(data) > maxFileSize {
		return nil, errTooLarge
	}
	return data, nil
}

func (d *decoder) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return absolute(filepath.Join(d.dir, path))
}

// absolute leaves a path as it is if the working directory is unknown.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
