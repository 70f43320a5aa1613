package main

import (
	"context"
	"testing"

	"github.com/bulkhub/bulkhub/internal/testkit"
	"github.com/bulkhub/bulkhub/schema"
)

func TestFieldsAreDropped(t *testing.T) {
	receiver := testkit.NewSink(t)
	t.Setenv("RECEIVER", receiver.URL)
	config, err := schema.Load("hub.yaml", schema.Options{})
	if err == nil {
		err = config.Override("127.0.0.1:0", testkit.TempDir(t))
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err = serve(ctx, config, func(url string) {
		defer stop()
		testkit.Do(t, "POST", url+"/publish/signups", `"no object" {"plan":"free","email":"a@example.org"}`).Want(204)
		if got := receiver.WaitLines(1)[0]; got != `{"plan":"free"}` {
			t.Errorf("the receiver got %s", got)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}
