package script

import (
	"encoding/gob"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
)

func init() {
	if os.Getenv(childEnv) == "" {
		return
	}
	// The goroutine of init is tied to its thread, which makes every switch dear.
	go func() {
		serve(os.NewFile(requestFD, "requests"), os.NewFile(replyFD, "replies"))
		os.Exit(1)
	}()
	select {}
}

// serve is the life of a child. It returns when the parent has gone.
func serve(requests, replies *os.File) {
	// A service manager signals every process, while the parent still has work to finish.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	time.Local = time.UTC
	runtime.GOMAXPROCS(2) // the script and its guard
	debug.SetMaxStack(maxStack)
	debug.SetGCPercent(400) // nearly all that an event allocates is garbage after it
	confine()

	c := child{enc: gob.NewEncoder(replies), guard: newGuard()}
	dec := gob.NewDecoder(requests)
	for err := c.enc.Encode(greeting); err == nil; {
		var req request
		err = dec.Decode(&req)
		if err == nil {
			err = c.answer(&req)
		}
	}
}

type child struct {
	enc      *gob.Encoder
	guard    *guard
	programs programs
}

func (c *child) answer(req *request) error {
	c.guard.wake(req.Limits)
	defer c.guard.sleep()
	start := time.Now()
	published, size := 0, 0
	for i := 0; ; i++ {
		var r reply
		c.guard.begin()
		r.Output = c.handle(req, i)
		r.Spent = c.guard.end()

		published += len(r.Output.Published)
		for _, e := range r.Output.Published {
			size += e.size()
		}
		r.Last = r.Spent || i+1 >= len(req.Events) ||
			published >= batchPublished || size >= batchBytesOut || time.Since(start) >= batchTime
		if err := c.enc.Encode(&r); err != nil || r.Last {
			return err
		}
	}
}

func (c *child) handle(req *request, i int) (out Output) {
	defer func() {
		if cause := recover(); cause != nil {
			out = Output{Failure: brief("the JavaScript engine gave up on the script: %v", cause)}
		}
	}()
	program, err := c.programs.get(req.Source)
	if err != nil {
		return Output{Failure: brief("%v", err)}
	}
	if len(req.Events) == 0 {
		return Output{}
	}
	return evaluate(program, req.Limits, c.guard.verify, req.SubTags, req.Events[i])
}
