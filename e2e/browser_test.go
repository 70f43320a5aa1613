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
	"github.com/chromedp/chromedp"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

// browser is a tab of a Chromium with an empty profile. A script's error or a
// breach of the content security policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	t.Helper()
	ctx, cancelAllocator := chromedp.NewExecAllocator(context.Background(), slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testkit.Need(t, "chromium")), chromedp.UserDataDir(testkit.TempDir(t)), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})...)
	t.Cleanup(cancelAllocator)
	ctx, cancel := chromedp.NewContext(ctx)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err == nil && (message.Type == chromedp.ConsoleException || strings.Contains(message.Text, "Content Security Policy")) {
				t.Errorf("the browser reports %s, at %s:%d", message.Text, message.URL, message.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		cancel()
		<-done
	})
	return browser{t, ctx}
}

func inBrowser[T any](b browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, proc.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if _, err := inBrowser(b, chromedp.Steps(steps...)); err != nil {
		b.t.Fatal(err)
	}
}

func (b browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// eval returns the value of an expression or a promise, as a string.
func (b browser) eval(expression string) string {
	b.t.Helper()
	value, err := inBrowser(b, chromedp.Evaluate[string]("Promise.resolve("+expression+").then(String)", chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// until waits for an expression to be true, across reloads of the page.
func (b browser) until(expression string) {
	b.t.Helper()
	if !proc.Poll(proc.Patience, func() bool {
		ok, err := inBrowser(b, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		return ok && err == nil
	}) {
		b.t.Fatalf("gave up waiting for %s, on a page that says:\n%s", expression, b.eval("document.body.innerText"))
	}
}

func visibleWith(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.innerText.includes(%q))", selector, text)
}

// sees waits for a visible element with the text.
func (b browser) sees(selector, text string) {
	b.t.Helper()
	b.until(visibleWith(selector, text))
}

// click clicks one in the same step as finding it, since the page is live.
func (b browser) click(selector, text string) {
	b.t.Helper()
	b.until("(e => e && (e.click(), true))(" + visibleWith(selector, text) + ")")
}

func (b browser) fill(selector, keys string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// fits requires the page to need no sideways scrolling, on a desk and on a
// phone. With BULKHUB_SCREENSHOTS=DIR it saves pictures there, light and dark.
func (b browser) fits(name string) {
	b.t.Helper()
	for _, width := range []int64{360, 1280} {
		b.do(chromedp.EmulateViewport(width, 760))
		if b.eval("document.documentElement.scrollWidth > innerWidth") != "false" {
			b.t.Errorf("the page %s is wider than %d pixels", name, width)
		}
		if dir := os.Getenv("BULKHUB_SCREENSHOTS"); dir != "" {
			for _, scheme := range []string{"dark", "light"} {
				b.screenshot(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), scheme)
			}
		}
	}
}

func (b browser) screenshot(file, scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	var png []byte
	if err == nil {
		png, err = inBrowser(b, chromedp.FullScreenshot(100))
	}
	if err == nil {
		err = os.WriteFile(file, png, 0o644)
	}
	if err != nil {
		b.t.Fatal(err)
	}
}
