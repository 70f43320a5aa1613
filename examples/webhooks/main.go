// Webhooks is a receiver for the scripts in this folder. It prints each request
// that it gets. Run it and hubd, each in a terminal, and then a script:
//
//	go run ./examples/webhooks
//	go run ./cmd/hubd
//	HUB_TOKEN=$(go run ./cmd/hubctl token) examples/webhooks/pass-through.sh
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
)

func main() {
	const address = "127.0.0.1:8080"
	log.Print("receiving at http://", address)
	log.Fatal(http.ListenAndServe(address, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // As much as arrives is shown.
		fmt.Printf("%s %s [%s] %s\n", r.Method, r.URL, r.Header.Get("X-Hookhub-Tags"), body)
	})))
}
