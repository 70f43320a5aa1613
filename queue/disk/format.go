package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// formatVersion is in the data folder's format file, and in every journal file, block and cursor.
const formatVersion = 2

// ErrNewerFormat is returned for data that a later release wrote.
var ErrNewerFormat = errors.New(
	"it was written by a newer release of Bulkhub and is left untouched; run that release or a later one")

func errNewer(path string, version int) error {
	return fmt.Errorf("%s has format %d: %w", path, version, ErrNewerFormat)
}

func formatFile(dir string) string { return filepath.Join(dir, "format") }

// readFormat returns a data folder's format, or 0 if the folder is new.
func readFormat(dir string) (int, error) {
	path := formatFile(dir)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || version < 1 {
		return 0, fmt.Errorf("%s is damaged: it should hold the number of the data's format, but holds %.20q; "+
			"delete it, and hubd will write it again and check the format of each file that it reads", path, text)
	}
	if version > formatVersion {
		return 0, errNewer(path, version)
	}
	return version, nil
}

// upgradeFormat keeps earlier releases out before anything is stored that they cannot read. That
// is the whole migration from format 1, whose segments and cursors are read as they are. The
// number is changed in place, which takes one byte and so needs no free space and cannot be torn.
func (b *Backend) upgradeFormat(from int) error {
	path, text := formatFile(b.opts.Dir), fmt.Appendln(nil, formatVersion)
	switch from {
	case 0:
		return b.files.WriteFile(path, text)
	case formatVersion: // The last start may have been killed before it synced the number.
		return b.files.Sync(path)
	}
	if err := b.files.Overwrite(path, text); err != nil {
		return fmt.Errorf("cannot upgrade the data folder to format %d: %w", formatVersion, err)
	}
	b.opts.Logger.Info("upgraded the data folder; earlier releases can no longer open it",
		"folder", b.opts.Dir, "from", from, "to", formatVersion)
	return nil
}
