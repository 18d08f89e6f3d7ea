// Package dashboard_test uses the dashboard in headless Chromium, against real servers.
package dashboard_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/aloft-run/aloft/internal/testenv"
)

const patience = time.Minute

// tab is a browser's tab. An exception in a page, or a breach of its policy, fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context //nolint:containedctx // it is how chromedp names a tab
}

func newBrowser(t *testing.T) tab {
	testenv.NeedPrograms(t, "chromium")
	path, _ := exec.LookPath("chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1400, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"), chromedp.WSURLReadTimeout(patience))
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	ctx, closeBrowser := chromedp.NewContext(allocator)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for message, err := range messages {
			if err == nil && (message.Type == chromedp.ConsoleException || strings.Contains(message.Text, "Content Security Policy")) {
				t.Errorf("the page reported: %s", message.Text)
			}
		}
	}()
	t.Cleanup(func() { closeBrowser(); <-watched })
	return tab{t, ctx}
}

// step is not a subtest, as each builds on the one before.
func (b tab) step(name string, do func()) {
	b.t.Helper()
	b.t.Log(name)
	do()
}

func try[T any](b tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func must[T any](b tab, action chromedp.Action[T]) T {
	b.t.Helper()
	result, err := try(b, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

// script is JavaScript whose %s are replaced by quoted texts.
func script[T any](format string, texts ...string) chromedp.Action[T] {
	quoted := make([]any, len(texts))
	for i, text := range texts {
		quoted[i], _ = json.Marshal(text)
	}
	return chromedp.Evaluate[T](fmt.Sprintf(format, quoted...), chromedp.EvalAwaitPromise)
}

func (b tab) open(address string) {
	b.t.Helper()
	must(b, chromedp.Navigate(strings.TrimSpace(address)))
}

func (b tab) press(keys string) {
	b.t.Helper()
	must(b, chromedp.KeyEvent(keys))
}

// await waits for an expression to be true.
func (b tab) await(format string, texts ...string) {
	b.t.Helper()
	testenv.Eventually(b.t, patience, func() error {
		if holds, err := try(b, script[bool]("Boolean("+format+")", texts...)); !holds {
			page, _ := try(b, script[string]("document.body.innerText.slice(0, 3000)"))
			return errors.Join(err, fmt.Errorf("%s with %q is false in:\n%s", format, texts, page))
		}
		return nil
	})
}

const find = "[...document.querySelectorAll(%s)].find((e) => e.textContent.includes(%s))"

// sees waits until each text is in some element that the selector matches.
func (b tab) sees(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(find, selector, text)
	}
}

func (b tab) lacks(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		if must(b, script[bool]("Boolean("+find+")", selector, text)) {
			b.t.Errorf("the page has %s with %q", selector, text)
		}
	}
}

// use activates a control as the keyboard does, so it fails on one that only a mouse can reach.
func (b tab) use(selector, text string) {
	b.t.Helper()
	b.await("(e => (e?.focus(), e === document.activeElement))("+find+")", selector, text)
	b.press("\r")
}
