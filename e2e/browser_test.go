package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// The widths of a tab, in pixels. A phone's has a touch screen.
const (
	desktopWidth = 1280
	phoneWidth   = 360
)

// chromium is a browser with an empty profile, which a test shares with its subtests.
type chromium struct{ ctx context.Context }

func startChromium(t *testing.T) chromium {
	t.Helper()
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testkit.Need(t, "chromium")),
		chromedp.UserDataDir(testkit.TempDir(t)),
		chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Env("TZ=Asia/Tokyo"), // A time that is taken for UTC by mistake is then far off.
	})
	ctx, cancelAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(cancelAllocator)
	ctx, cancel := chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	return chromium{ctx}
}

// tab is a window of the browser. A script's error or a breach of the content security policy fails its test.
type tab struct {
	t     *testing.T
	ctx   context.Context
	width int64
}

func (c chromium) newTab(t *testing.T, width int64) tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(c.ctx, chromedp.WithNewWindow(true))
	if err := chromedp.Do(ctx); err != nil {
		cancel()
		t.Fatal(err)
	}
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err != nil {
				continue
			}
			if message.Type == chromedp.ConsoleException || strings.Contains(message.Text, "Content Security Policy") {
				t.Errorf("the browser reports %s, at %s:%d", message.Text, message.URL, message.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		cancel()
		<-done
	})
	b := tab{t, ctx, width}
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled,
		emulation.SetFocusEmulationEnabledParams{Enabled: true})
	b.check(err)
	if width == phoneWidth {
		b.do(chromedp.EmulateViewport(width, 760, chromedp.EmulateTouch))
	} else {
		b.do(chromedp.EmulateViewport(width, 760))
	}
	return b
}

func (b tab) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func inTab[T any](b tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, proc.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := inTab(b, chromedp.Steps(steps...))
	b.check(err)
}

func (b tab) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// eval returns the value of an expression or a promise, as a string.
func (b tab) eval(expression string) string {
	b.t.Helper()
	script := "Promise.resolve(" + expression + ").then(String)"
	value, err := inTab(b, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// until waits for an expression to be true, across reloads of the page.
func (b tab) until(expression string) {
	b.t.Helper()
	isTrue := func() bool {
		ok, err := inTab(b, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		return ok && err == nil
	}
	if !proc.Poll(proc.Patience, isTrue) {
		b.t.Fatalf("gave up waiting for %s, on a page that says:\n%.3000s", expression, b.eval("document.body.innerText"))
	}
}

func visibleWith(selector, text string) string {
	const find = "[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.innerText.includes(%q))"
	return fmt.Sprintf(find, selector, text)
}

// sees waits for a visible element with the text.
func (b tab) sees(selector, text string) {
	b.t.Helper()
	b.until(visibleWith(selector, text))
}

// lacks waits until there is no such element.
func (b tab) lacks(selector, text string) {
	b.t.Helper()
	b.until("!" + visibleWith(selector, text))
}

// clickable finds an element that is enabled, once the page takes clicks.
func clickable(selector, text string) string {
	return visibleWith("body:not(.paused) :is("+selector+"):not([aria-disabled])", text)
}

// click clicks an element in the same step as finding it, since the page is live.
func (b tab) click(selector, text string) {
	b.t.Helper()
	b.until("(e => e && (e.focus(), e.click(), true))(" + clickable(selector, text) + ")")
}

// press gives an element the focus, and presses Enter.
func (b tab) press(selector, text string) {
	b.t.Helper()
	b.until("(e => e && (e.focus(), e === document.activeElement))(" + clickable(selector, text) + ")")
	b.do(chromedp.KeyEvent("\r"))
}

// doubleClick double-clicks an element with the mouse or, on a phone, taps it twice.
func (b tab) doubleClick(selector, text string) {
	b.t.Helper()
	b.until("(e => e && (e.scrollIntoView({block: 'center'}), true))(" + clickable(selector, text) + ")")
	const middle = "(r => `${r.x + r.width / 2} ${r.y + r.height / 2}`)(%s.getBoundingClientRect())"
	var x, y float64
	_, err := fmt.Sscan(b.eval(fmt.Sprintf(middle, visibleWith(selector, text))), &x, &y)
	b.check(err)
	if b.width != phoneWidth {
		b.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
		return
	}
	down := input.DispatchTouchEventParams{Type: "touchStart", TouchPoints: []*input.TouchPoint{{X: x, Y: y}}}
	up := input.DispatchTouchEventParams{Type: "touchEnd", TouchPoints: []*input.TouchPoint{}}
	for _, touch := range []input.DispatchTouchEventParams{down, up, down, up} {
		_, err = chromedp.Call(b.ctx, input.DispatchTouchEvent, touch)
		b.check(err)
	}
}

// fill types over what a field holds.
func (b tab) fill(selector, keys string) {
	b.t.Helper()
	b.until("(e => e && (e.focus(), e.select(), true))(" + visibleWith(selector, "") + ")")
	b.do(chromedp.KeyEvent(keys))
}

// fits requires the page to need no sideways scrolling. With
// BULKHUB_SCREENSHOTS=DIR it saves pictures of it there, light and dark.
func (b tab) fits(name string) {
	b.t.Helper()
	if b.eval(fmt.Sprint("document.documentElement.scrollWidth > ", b.width)) != "false" {
		b.t.Errorf("the page %s is wider than %d pixels", name, b.width)
	}
	dir := os.Getenv("BULKHUB_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		b.screenshot(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, b.width, scheme)), scheme)
	}
}

func (b tab) screenshot(file, scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	b.check(err)
	png, err := inTab(b, chromedp.FullScreenshot(100))
	b.check(err)
	b.check(os.WriteFile(file, png, 0o644))
}
