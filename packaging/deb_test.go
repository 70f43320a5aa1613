package packaging

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// machine is a mount namespace whose changes to the system's folders go with it.
type machine struct {
	t   *testing.T
	pid string
}

// An empty /run keeps the package's scripts away from the real systemd, and
// what a real installation has left is hidden.
const overlays = `
mount -t tmpfs tmpfs /run
for dir in etc usr var; do
	mkdir -p /run/upper/$dir /run/work/$dir
	mount -t overlay overlay -o lowerdir=/$dir,upperdir=/run/upper/$dir,workdir=/run/work/$dir /$dir
done
rm -rf /etc/bulkhub /var/lib/bulkhub
echo ready
exec sleep 3600`

func newMachine(t *testing.T) machine {
	testkit.NeedRoot(t)
	p := testkit.Command{
		Path: testkit.Need(t, "unshare"),
		Args: []string{"--mount", "--propagation", "private", "sh", "-ec", overlays},
	}.Start(
		t,
	)
	testkit.Eventually(t, "the overlays", func() bool {
		select {
		case <-p.Done():
			testkit.Missing(t, "overlays cannot be mounted here: %s", p.Stderr.String())
		default:
		}
		return p.Stdout.String() != ""
	})
	return machine{t, strconv.Itoa(p.Pid())}
}

func (m machine) command(script string, args ...string) testkit.Command {
	return testkit.Command{
		Path: "nsenter", Args: append([]string{"--mount", "--target", m.pid, "sh", "-ec", script, "sh"}, args...),
		Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"},
	}
}

func (m machine) run(script string, args ...string) string {
	m.t.Helper()
	r := m.command(script, args...).Run(m.t)
	if r.Code != 0 {
		m.t.Fatalf("%s: exit %d\n%s%s", script, r.Code, r.Stdout, r.Stderr)
	}
	return strings.TrimSpace(r.Stdout)
}

func (m machine) want(script, output string) {
	m.t.Helper()
	if got := m.run(script); got != output {
		m.t.Fatalf("%s printed %q, want %q", script, got, output)
	}
}

// unit returns the values of a key in the installed unit.
func (m machine) unit(key string) []string {
	return strings.Split(m.run(`sed -n "s/^$1=//p" /usr/lib/systemd/system/hubd.service`, key), "\n")
}

const asBulkhub = "exec setpriv --reuid bulkhub --regid bulkhub --clear-groups --no-new-privs "

func (m machine) startService() *proc.Process {
	p := m.command(asBulkhub + m.unit("ExecStart")[0]).Start(m.t)
	_, err := p.AwaitURL(proc.Listening)
	must(m.t, err)
	return p
}

const serviceConfig = `
listen: 127.0.0.1:0
queues:
  - {id: logs, url: %q, format: elasticsearch, index: %s}
`

// BULKHUB_DEB is the absolute path of what `packaging/build deb` made.
func TestDebianPackage(t *testing.T) {
	t.Parallel()
	deb, search, m := testkit.NeedEnv(t, "BULKHUB_DEB"), testkit.OpenSearch(t), newMachine(t)
	index := search.Index()
	configure := func(url string) { m.run(`echo "$1" >/etc/bulkhub/hub.yaml`, fmt.Sprintf(serviceConfig, url, index)) }
	publish := func(n int) { m.run(`seq -f '{"n":%.0f}' "$1" | `+asBulkhub+"hubctl publish logs", strconv.Itoa(n)) }

	m.run(`dpkg --install "$1"`, deb)
	m.want("stat -c '%a %U:%G' /etc/bulkhub/hub.yaml /var/lib/bulkhub | xargs", "640 root:bulkhub 700 bulkhub:bulkhub")
	m.want(asBulkhub+"hubd check", "/etc/bulkhub/hub.yaml is valid")
	m.want(testkit.Need(t, "systemd-analyze")+" verify hubd.service 2>&1", "")
	m.want("bash -c '. /usr/share/bash-completion/completions/hubctl; complete -p hubctl' | grep -c __start_hubctl", "1")
	if got := m.run("hubd --version"); !regexp.MustCompile(`v\d+\.\d+\.\d+`).MatchString(got) {
		t.Errorf("hubd --version printed %q", got)
	}

	// Events wait for a destination that is down, and arrive once a reload corrects it.
	configure("http://" + testkit.FreeAddr(t))
	service := m.startService()
	publish(10_000)
	configure(search.URL)
	for _, line := range m.unit("ExecReload") {
		m.run(fmt.Sprintf("export MAINPID=%d; %s%s", service.Pid(), asBulkhub, strings.ReplaceAll(line, "$$", "$")))
	}
	search.WaitCount(index, 10_000)

	m.run("hubctl stop logs")
	publish(500)
	if code := service.Stop(syscall.SIGTERM); code != 0 {
		t.Fatalf("hubd exited with %d", code)
	}

	// An upgrade keeps the edited file, and a purge keeps the backlog.
	m.run(`dpkg --install "$1" && grep -q "$2" /etc/bulkhub/hub.yaml`, deb, index)
	m.run("dpkg --purge bulkhub; test ! -e /usr/bin/hubd; test ! -e /etc/bulkhub")
	m.run(`dpkg --install "$1"`, deb)
	configure(search.URL)
	m.startService()
	m.want("hubctl count logs", "500")
	m.run("hubctl start logs")
	search.WaitCount(index, 10_500)
}
