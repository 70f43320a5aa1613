package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
)

// The scripts run against a hubd with no configuration, which is killed after each of their steps.
func TestScenariosSurviveAKillAfterEachStep(t *testing.T) {
	for script, want := range map[string][]string{
		"pass-through.sh":    {`POST /deployed [shop,env:prod] {"version":"4.2","build":9007199254740993}`},
		"zabbix-to-hubot.sh": {`GET /hubot/say?message=db1%3A%20%2Fvar%20is%2095%25%20full&room=%23ops [alerts] `},
		"transmogrify.sh": {
			`POST /warehouse [shop] {"order":17,"sku":"kettle"}`,
			`POST /warehouse [shop] {"order":17,"sku":"teapot"}`,
		},
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			d, receiver := testkit.Start(t, ""), testkit.NewSink(t)
			receiver.SetStatus(503) // So nothing is delivered before the last kill.
			if kills := runKilling(t, d, script, receiver.URL); kills < 3 {
				t.Fatalf("the script had %d steps", kills)
			}
			receiver.SetStatus(200)
			var got []string
			receiver.Wait("the events", func(requests []testkit.Request) bool {
				got = nil
				seen := map[string]bool{}
				for _, r := range requests {
					if id := r.Header.Get("Webhook-Id"); r.Status == 200 && !seen[id] {
						seen[id], got = true, append(
							got,
							fmt.Sprintf("%s %s [%s] %s", r.Method, r.URL, r.Header.Get("X-Hookhub-Tags"), r.Body),
						)
					}
				}
				return len(got) >= len(want)
			})
			if !slices.Equal(got, want) {
				t.Errorf("got %q\nwant %q", got, want)
			}
		})
	}
}

// runKilling gives the script a curl that waits, after each call, until the daemon has been killed and started.
func runKilling(t *testing.T, d *testkit.Daemon, script, receiverURL string) (kills int) {
	stepped, resume, pause := make(chan struct{}), make(chan struct{}), testkit.NewSink(t)
	pause.Respond(func(testkit.Request) testkit.Reply {
		stepped <- struct{}{}
		return testkit.Reply{Hold: resume}
	})
	bin := t.TempDir()
	curl := fmt.Sprintf("#!/bin/sh\n'%s' \"$@\" && '%[1]s' -sS %s\n", testkit.Need(t, "curl"), pause.URL)
	if err := os.WriteFile(filepath.Join(bin, "curl.sh"), []byte(curl), 0o600); err != nil {
		t.Fatal(err)
	}
	shell := testkit.Command{
		Path: "sh", Args: []string{"-c", `curl() { sh "$STEP" "$@"; }; . "./$0"`, script},
		Env: []string{
			"STEP=" + filepath.Join(bin, "curl.sh"), "HUB=" + d.URL, "HUB_TOKEN=" + d.Token(),
			"RECEIVER=" + receiverURL, "no_proxy=127.0.0.1",
		},
	}.Start(t)
	for {
		select {
		case <-stepped:
			d.Crash()
			kills++
			resume <- struct{}{}
		case <-shell.Done():
			if code := shell.Wait(); code != 0 {
				t.Fatalf("%s exited with %d", script, code)
			}
			return kills
		}
	}
}
