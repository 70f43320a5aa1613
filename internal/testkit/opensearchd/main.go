// Opensearchd runs the OpenSearch that tests share, from the installation at
// $BULKHUB_OPENSEARCH_HOME. It prints the URL once the server is ready, and on
// SIGTERM or SIGINT stops it and removes its data.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/bulkhub/bulkhub/internal/testkit/proc"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	prefix := os.Getenv("BULKHUB_OPENSEARCH_HOME")
	if prefix == "" {
		return errors.New("set BULKHUB_OPENSEARCH_HOME to a conda environment that holds opensearch")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	node, err := proc.NewOpenSearch(prefix)
	if err != nil {
		return err
	}
	defer node.Close()
	node.JavaOptions = "-Xms1g -Xmx1g"
	if err := node.Start(); err != nil {
		return err
	}
	fmt.Println(node.URL)
	select {
	case <-ctx.Done():
		return nil
	case <-node.Done():
		return fmt.Errorf("OpenSearch ended:\n%s", proc.Tail(node.Stdout.String()+node.Stderr.String(), 4000))
	}
}
