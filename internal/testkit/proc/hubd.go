package proc

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gofrs/flock"
)

// Root returns the top folder of the checkout that holds the working directory.
func Root() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/bulkhub/bulkhub").Output()
	if err != nil {
		return "", errors.New("cannot find Bulkhub's source: run this inside its checkout, with go on the PATH")
	}
	return strings.TrimSpace(string(out)), nil
}

// Binaries returns a folder that holds hubd and hubctl: $BULKHUB_BIN, or else one in the
// user's cache, brought up to date with this checkout. Keeping it spares a link on each run.
func Binaries() (string, error) {
	if dir := os.Getenv("BULKHUB_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	root, err := Root()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	dir := filepath.Join(cache, "bulkhub", fmt.Sprintf("%.4x", sha256.Sum256([]byte(root))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock")) // go test runs packages side by side
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	build := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "./cmd/hubd", "./cmd/hubctl")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building hubd and hubctl: %w\n%s", err, out)
	}
	return dir, nil
}

// AwaitURL waits for a line of standard output that has prefix and then a URL, and returns the URL.
func (p *Process) AwaitURL(prefix string) (string, error) {
	line := regexp.MustCompile(regexp.QuoteMeta(prefix) + ` (https?://\S+)\s`)
	if err := p.Await(func() bool { return line.MatchString(p.Stdout.String()) }); err != nil {
		return "", err
	}
	return line.FindStringSubmatch(p.Stdout.String())[1], nil
}

// What hubd prints before its addresses, once it takes events.
const (
	Listening    = "hubd is listening on"
	PublicRoutes = "public routes are on"
)
